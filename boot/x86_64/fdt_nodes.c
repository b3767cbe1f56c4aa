#include "boot/fdt.h"
#include "boot/x86_64/layout.h"

#include <libfdt.h>

/* The binding leaves this cell open; it indexes a table in Linux's x86/kernel/devicetree.c. */
#define IOAPIC_RISING_EDGE 3

void fdt_arch_nodes(struct fdt_writer *writer)
{
    fdt_open_device(writer, "lapic", "intel,ce4100-lapic", GPA(X86_LAPIC), X86_APIC_BYTES);
    fdt_put_flag(writer, "intel,virtual-wire-mode");
    fdt_close_node(writer);

    fdt_open_device(writer, "interrupt-controller", "intel,ce4100-ioapic", GPA(X86_IOAPIC),
                    X86_APIC_BYTES);
    fdt_put_flag(writer, "interrupt-controller");
    fdt_put_cell(writer, "#interrupt-cells", 2);
    fdt_put_cell(writer, "#address-cells", 0);
    fdt_put_cell(writer, "phandle", FDT_PHANDLE_INTERRUPTS);
    fdt_close_node(writer);
}

void fdt_arch_interrupt(struct fdt_writer *writer, unsigned pin)
{
    fdt32_t cells[] = {cpu_to_fdt32(pin), cpu_to_fdt32(IOAPIC_RISING_EDGE)};

    fdt_put_bytes(writer, "interrupts", cells, sizeof(cells));
}
