#include "tools/bench/arch/bench_arch.h"

#include "tools/bench/host_facts.h"

#include <string.h>

const struct architecture architecture = {
    .qemu_programs = {"qemu-system-aarch64"},
    .qemu_tunings = {{"console=hvc0 panic=-1", "virt,acpi=off,gic-version=host,its=off"}},
    .firecracker_tunings = {{"console=ttyS0 panic=-1"}},
    .no_uart_cmdline = "",
};

/*
 * No register tells of a hypervisor, but the board does. An emulator shows only if it gives its CPU
 * the maker's number that is kept for software.
 */
enum platform arch_platform(void)
{
    char maker[16], board[64], vendor[64];

    host_read_line("/proc/cpuinfo", "CPU implementer\t: ", maker, sizeof(maker));
    host_read_line("/proc/device-tree/compatible", "", board, sizeof(board));
    host_read_line("/sys/class/dmi/id/sys_vendor", "", vendor, sizeof(vendor));
    if (strcmp(maker, "0x00") == 0)
        return PLATFORM_EMULATOR;
    return strcmp(board, "linux,dummy-virt") == 0 || strcmp(vendor, "QEMU") == 0
               ? PLATFORM_VIRTUAL_MACHINE
               : PLATFORM_HARDWARE;
}

void arch_cpu_model(char *model, size_t size)
{
    host_read_line("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", "", model, size);
}
