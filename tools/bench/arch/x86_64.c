#include "tools/bench/arch/bench_arch.h"

#include "tools/bench/host_facts.h"

#include <cpuid.h>
#include <string.h>

#define CPUID_HYPERVISOR_BIT  BIT(31)
#define CPUID_HYPERVISOR_LEAF 0x40000000

/* No ACPI, and no legacy device but those named. qboot enters the kernel by PVH. */
#define MICROVM     "microvm,acpi=off,pit=off,rtc=off,ioapic2=off,x-option-roms=off,"
#define NO_UART     "8250.nr_uarts=0"
#define QEMU_VIRTIO "console=hvc0 reboot=t panic=-1 " NO_UART
#define QEMU_UART   "console=ttyS0 reboot=t panic=-1"
#define FIRECRACKER "console=ttyS0 reboot=k panic=-1"

/* In 64-bit mode. The bytes that it prints are INIT_FIRST_LINE. */
static const uint8_t stub_code[] = {
    0x66, 0xba, 0xf8, 0x03, /* mov $0x3f8, %dx: the first UART */
    0xb0, '#',  0xee,       /* mov $'#', %al; out %al, %dx */
    0xb0, 'u',  0xee,       /* Likewise. */
    0xb0, 'p',  0xee,       /* Likewise. */
    0x66, 0xba, 0xf9, 0x0c, /* mov $0xcf9, %dx: Thimble's reset */
    0xb0, 0x0e, 0xee,       /* mov $0x0e, %al; out %al, %dx */
    0xb0, 0xfe, 0xe6, 0x64, /* mov $0xfe, %al; out %al, $0x64: Firecracker's reset */
    0xf4, 0xeb, 0xfd,       /* 1: hlt; jmp 1b */
};

/* Linux sets up a PIC sooner than an I/O APIC, and a UART sooner than a virtio console. */
const struct architecture architecture = {
    .qemu_programs = {"qemu-system-x86_64-microvm", "qemu-system-x86_64"},
    .qemu_firmware = "qboot.rom",
    .qemu_tunings =
        {
            {QEMU_VIRTIO, MICROVM "kernel-irqchip=split,pic=off,isa-serial=off"},
            {QEMU_VIRTIO, MICROVM "kernel-irqchip=on,pic=off,isa-serial=off"},
            {QEMU_UART, MICROVM "kernel-irqchip=split,pic=off,isa-serial=on", true},
            {QEMU_UART " noapic", MICROVM "kernel-irqchip=on,pic=on,isa-serial=on", true},
        },
    .firecracker_tunings = {{FIRECRACKER}, {FIRECRACKER " noapic"}},
    .no_uart_cmdline = NO_UART,
    .stub_code = stub_code,
    .stub_bytes = sizeof(stub_code),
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
