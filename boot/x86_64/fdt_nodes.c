#include "boot/fdt.h"
#include "boot/x86_64/layout.h"

#include <libfdt.h>

/* The binding leaves this cell open; it indexes a table in Linux's x86/kernel/devicetree.c. */
#define IOAPIC_RISING_EDGE 3
#define PHANDLE_PLATFORM   FDT_PHANDLE_ARCH

void fdt_arch_cpu(struct fdt_writer *writer, unsigned index)
{
    fdt_open_cpu(writer, index);
    fdt_close_node(writer);
}

void fdt_arch_nodes(struct fdt_writer *writer, const struct boot_machine *machine)
{
    fdt_open_device(writer, "lapic", "intel,ce4100-lapic", GPA(X86_LAPIC), X86_APIC_BYTES);
    fdt_put_flag(writer, "intel,virtual-wire-mode");
    fdt_close_node(writer);

    fdt_open_device(writer, "interrupt-controller", "intel,ce4100-ioapic", GPA(X86_IOAPIC),
                    X86_APIC_BYTES);
    fdt_put_interrupt_controller(writer, 2);
    fdt_close_node(writer);

    fdt_open_device(writer, "syscon", "syscon", machine->platform, PLATFORM_PANIC);
    fdt_put_cell(writer, "phandle", PHANDLE_PLATFORM);
    fdt_close_node(writer);

    fdt_open_node(writer, "poweroff");
    fdt_put_text(writer, "compatible", "syscon-poweroff");
    fdt_put_cell(writer, "regmap", PHANDLE_PLATFORM);
    fdt_put_cell(writer, "offset", PLATFORM_POWER_OFF);
    fdt_put_cell(writer, "value", PLATFORM_POWER_OFF_VALUE);
    fdt_close_node(writer);
}

void fdt_arch_interrupt(struct fdt_writer *writer, unsigned pin)
{
    fdt32_t cells[] = {cpu_to_fdt32(pin), cpu_to_fdt32(IOAPIC_RISING_EDGE)};

    fdt_put_bytes(writer, "interrupts", cells, sizeof(cells));
}
