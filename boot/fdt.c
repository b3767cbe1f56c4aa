#include "boot/fdt.h"

#include <inttypes.h>
#include <libfdt.h>
#include <stdio.h>

#define NODE_NAME_BYTES 48

static void note(struct fdt_writer *writer, int result)
{
    if (!writer->error)
        writer->error = result;
}

void fdt_open_node(struct fdt_writer *writer, const char *name)
{
    note(writer, fdt_begin_node(writer->blob, name));
}

void fdt_close_node(struct fdt_writer *writer)
{
    note(writer, fdt_end_node(writer->blob));
}

void fdt_put_bytes(struct fdt_writer *writer, const char *name, const void *bytes, size_t length)
{
    note(writer, fdt_property(writer->blob, name, bytes, (int)length));
}

void fdt_put_flag(struct fdt_writer *writer, const char *name)
{
    fdt_put_bytes(writer, name, "", 0);
}

void fdt_put_text(struct fdt_writer *writer, const char *name, const char *text)
{
    fdt_put_bytes(writer, name, text, strlen(text) + 1);
}

void fdt_put_cell(struct fdt_writer *writer, const char *name, uint32_t value)
{
    note(writer, fdt_property_u32(writer->blob, name, value));
}

void fdt_put_interrupt_controller(struct fdt_writer *writer, uint32_t interrupt_cells)
{
    fdt_put_flag(writer, "interrupt-controller");
    fdt_put_cell(writer, "#interrupt-cells", interrupt_cells);
    fdt_put_cell(writer, "#address-cells", 0);
    fdt_put_cell(writer, "phandle", FDT_PHANDLE_INTERRUPTS);
}

void fdt_open_unit(struct fdt_writer *writer, const char *name, uint64_t unit)
{
    char full_name[NODE_NAME_BYTES];

    snprintf(full_name, sizeof(full_name), "%s@%" PRIx64, name, unit);
    fdt_open_node(writer, full_name);
}

void fdt_open_cpu(struct fdt_writer *writer, uint32_t id)
{
    fdt_open_unit(writer, "cpu", id);
    fdt_put_text(writer, "device_type", "cpu");
    fdt_put_cell(writer, "reg", id);
}

void fdt_open_range(struct fdt_writer *writer, const char *name, gpa_t address, uint64_t size_bytes)
{
    fdt64_t range[] = {cpu_to_fdt64(address.value), cpu_to_fdt64(size_bytes)};

    fdt_open_unit(writer, name, address.value);
    fdt_put_bytes(writer, "reg", range, sizeof(range));
}

void fdt_open_device(struct fdt_writer *writer, const char *name, const char *compatible,
                     gpa_t address, uint64_t size_bytes)
{
    fdt_open_range(writer, name, address, size_bytes);
    fdt_put_text(writer, "compatible", compatible);
}

static void write_cpus(struct fdt_writer *writer, const struct boot_machine *machine)
{
    fdt_open_node(writer, "cpus");
    fdt_put_cell(writer, "#address-cells", 1);
    fdt_put_cell(writer, "#size-cells", 0);
    for (unsigned i = 0; i < machine->cpu_count; i++)
        fdt_arch_cpu(writer, i);
    fdt_close_node(writer);
}

static void write_platform(struct fdt_writer *writer, const struct boot_machine *machine)
{
    fdt_open_device(writer, "pvpanic", "qemu,pvpanic-mmio",
                    GPA(machine->platform.value + PLATFORM_PANIC), PLATFORM_PANIC_BYTES);
    fdt_close_node(writer);

    fdt_open_device(writer, "rng", "microsoft,vmgenid", machine->generation_id,
                    GENERATION_ID_BYTES);
    fdt_arch_interrupt(writer, machine->generation_id_pin);
    fdt_close_node(writer);
}

static void write_devices(struct fdt_writer *writer, const struct boot_machine *machine)
{
    for (unsigned i = 0; i < machine->device_count; i++) {
        fdt_open_device(writer, "virtio", "virtio,mmio", boot_device_address(machine, i),
                        DEVICE_WINDOW_BYTES);
        fdt_arch_interrupt(writer, machine->first_device_pin + i);
        fdt_put_flag(writer, "dma-coherent");
        fdt_close_node(writer);
    }
}

struct fdt_writer fdt_start_machine(const struct boot_machine *machine, void *blob, size_t size)
{
    struct fdt_writer writer = {blob, fdt_create(blob, (int)size)};

    note(&writer, fdt_finish_reservemap(blob));
    fdt_open_node(&writer, "");
    fdt_put_text(&writer, "compatible", "thimble,vm");
    fdt_put_text(&writer, "model", "Thimble");
    fdt_put_cell(&writer, "#address-cells", 2);
    fdt_put_cell(&writer, "#size-cells", 2);
    fdt_put_cell(&writer, "interrupt-parent", FDT_PHANDLE_INTERRUPTS);
    write_cpus(&writer, machine);
    fdt_arch_nodes(&writer, machine);
    write_platform(&writer, machine);
    write_devices(&writer, machine);
    return writer;
}

ssize_t fdt_end_machine(struct fdt_writer *writer, struct error *err)
{
    fdt_close_node(writer);
    note(writer, fdt_finish(writer->blob));
    if (writer->error)
        return error_host(err, "cannot write the device tree: %s", fdt_strerror(writer->error));
    return fdt_totalsize(writer->blob);
}
