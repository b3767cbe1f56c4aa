#include "tools/bench/arch/arch.h"

#include "tools/bench/host.h"

#include <cpuid.h>
#include <string.h>

#define CPUID_HYPERVISOR_BIT  BIT(31)
#define CPUID_HYPERVISOR_LEAF 0x40000000

/* No ACPI and no legacy device. qboot enters the kernel by PVH. */
#define MICROVM                                                                                    \
    "microvm,acpi=off,pit=off,pic=off,rtc=off,isa-serial=off,ioapic2=off,x-option-roms=off"

const struct architecture architecture = {
    .qemu_programs = {"qemu-system-x86_64-microvm", "qemu-system-x86_64"},
    .qemu_machines = {MICROVM ",kernel-irqchip=on", MICROVM ",kernel-irqchip=split"},
    .qemu_firmware = "qboot.rom",
    .qemu_cmdline = "console=hvc0 reboot=t panic=-1",
    .firecracker_cmdline = "console=ttyS0 reboot=k panic=-1",
    .no_uart_cmdline = "8250.nr_uarts=0",
};

enum platform arch_platform(void)
{
    unsigned unused, features, name[3];

    __cpuid(1, unused, unused, features, unused);
    if (!(features & CPUID_HYPERVISOR_BIT))
        return PLATFORM_HARDWARE;
    __cpuid(CPUID_HYPERVISOR_LEAF, unused, name[0], name[1], name[2]);
    return memcmp(name, "TCGTCGTCGTCG", sizeof(name)) == 0 ? PLATFORM_EMULATOR
                                                           : PLATFORM_VIRTUAL_MACHINE;
}

void arch_cpu_model(char *model, size_t size)
{
    host_read_line("/proc/cpuinfo", "model name\t: ", model, size);
}
