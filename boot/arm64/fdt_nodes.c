/* The bindings are in Linux's Documentation/devicetree/bindings/, under each `compatible`. */
#include "boot/arm64/layout.h"
#include "boot/fdt.h"

#include <libfdt.h>

enum {
    GIC_SHARED,
    GIC_PRIVATE
};
enum {
    GIC_RISING_EDGE = 1,
    GIC_HIGH_LEVEL = 4
};

#define PHANDLE_BUS_CLOCK FDT_PHANDLE_ARCH
#define BUS_CLOCK_HZ      24000000
#define PL031_IDENTITY    0x00041031

void fdt_arch_cpu(struct fdt_writer *writer, unsigned index)
{
    fdt_open_cpu(writer, arm64_affinity(index));
    fdt_put_text(writer, "compatible", "arm,armv8");
    fdt_put_text(writer, "enable-method", "psci");
    fdt_close_node(writer);
}

static void write_gic(struct fdt_writer *writer, unsigned cpu_count)
{
    fdt64_t ranges[] = {cpu_to_fdt64(ARM64_GIC_DISTRIBUTOR),
                        cpu_to_fdt64(ARM64_GIC_DISTRIBUTOR_BYTES),
                        cpu_to_fdt64(ARM64_GIC_REDISTRIBUTORS),
                        cpu_to_fdt64((uint64_t)cpu_count * ARM64_GIC_REDISTRIBUTOR_BYTES)};

    fdt_open_unit(writer, "interrupt-controller", ARM64_GIC_DISTRIBUTOR);
    fdt_put_text(writer, "compatible", "arm,gic-v3");
    fdt_put_bytes(writer, "reg", ranges, sizeof(ranges));
    fdt_put_interrupt_controller(writer, 3);
    fdt_close_node(writer);
}

static void write_timer(struct fdt_writer *writer)
{
    /* The secure, physical, virtual and hypervisor's timers, where KVM puts them. */
    static const uint32_t lines[] = {13, 14, 11, 10};
    fdt32_t cells[ARRAY_SIZE(lines)][3];

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        cells[i][0] = cpu_to_fdt32(GIC_PRIVATE);
        cells[i][1] = cpu_to_fdt32(lines[i]);
        cells[i][2] = cpu_to_fdt32(GIC_HIGH_LEVEL);
    }
    fdt_open_node(writer, "timer");
    fdt_put_text(writer, "compatible", "arm,armv8-timer");
    fdt_put_bytes(writer, "interrupts", cells, sizeof(cells));
    fdt_put_flag(writer, "always-on");
    fdt_close_node(writer);
}

/*
 * No paravirtual clock gives an arm64 kernel the date, so it gets the one register of a PL031 that
 * holds it. With the identity in the tree and no interrupt, the driver needs no other.
 */
static void write_clock(struct fdt_writer *writer)
{
    static const char compatible[] = "arm,pl031\0arm,primecell";

    fdt_open_node(writer, "bus-clock");
    fdt_put_text(writer, "compatible", "fixed-clock");
    fdt_put_cell(writer, "#clock-cells", 0);
    fdt_put_cell(writer, "clock-frequency", BUS_CLOCK_HZ);
    fdt_put_cell(writer, "phandle", PHANDLE_BUS_CLOCK);
    fdt_close_node(writer);

    fdt_open_range(writer, "rtc", GPA(ARM64_CLOCK), ARM64_PRIMECELL_BYTES);
    fdt_put_bytes(writer, "compatible", compatible, sizeof(compatible));
    fdt_put_cell(writer, "arm,primecell-periphid", PL031_IDENTITY);
    fdt_put_cell(writer, "clocks", PHANDLE_BUS_CLOCK);
    fdt_put_text(writer, "clock-names", "apb_pclk");
    fdt_close_node(writer);
}

void fdt_arch_nodes(struct fdt_writer *writer, const struct boot_machine *machine)
{
    fdt_open_range(writer, "memory", GPA(ARM64_RAM + ARM64_PAGE_MAX_BYTES),
                   machine->memory->size_bytes - ARM64_PAGE_MAX_BYTES);
    fdt_put_text(writer, "device_type", "memory");
    fdt_close_node(writer);

    /* KVM serves these calls: starting CPUs, power-off and reset. */
    fdt_open_node(writer, "psci");
    fdt_put_text(writer, "compatible", "arm,psci-0.2");
    fdt_put_text(writer, "method", "hvc");
    fdt_close_node(writer);

    write_gic(writer, machine->cpu_count);
    write_timer(writer);
    write_clock(writer);
}

void fdt_arch_interrupt(struct fdt_writer *writer, unsigned pin)
{
    fdt32_t cells[] = {cpu_to_fdt32(GIC_SHARED), cpu_to_fdt32(pin), cpu_to_fdt32(GIC_RISING_EDGE)};

    fdt_put_bytes(writer, "interrupts", cells, sizeof(cells));
}
