/* The machine as a flattened device tree. Set-up only. */
#pragma once

#include "base/error.h"
#include "boot/boot_machine.h"

enum {
    FDT_PHANDLE_INTERRUPTS = 1,
    FDT_PHANDLE_ARCH /* One for the architecture to give. */
};

/* Keeps the first libfdt error, so that a tree is written as a plain list of calls. */
struct fdt_writer {
    void *blob;
    int error;
};

/* Between these two, a loader may add nodes to the root. `blob` is aligned to 8 bytes. */
struct fdt_writer fdt_start_machine(const struct boot_machine *machine, void *blob, size_t size);
/* Returns the tree's size. */
ssize_t fdt_end_machine(struct fdt_writer *writer, struct error *err);

/* For the architecture's part. */
void fdt_open_node(struct fdt_writer *writer, const char *name);
void fdt_open_unit(struct fdt_writer *writer, const char *name, uint64_t unit);
void fdt_open_cpu(struct fdt_writer *writer, uint32_t id);
void fdt_open_range(struct fdt_writer *writer, const char *name, gpa_t address,
                    uint64_t size_bytes);
void fdt_open_device(struct fdt_writer *writer, const char *name, const char *compatible,
                     gpa_t address, uint64_t size_bytes);
void fdt_close_node(struct fdt_writer *writer);
void fdt_put_flag(struct fdt_writer *writer, const char *name);
void fdt_put_text(struct fdt_writer *writer, const char *name, const char *text);
void fdt_put_cell(struct fdt_writer *writer, const char *name, uint32_t value);
void fdt_put_bytes(struct fdt_writer *writer, const char *name, const void *bytes, size_t length);
void fdt_put_interrupt_controller(struct fdt_writer *writer, uint32_t interrupt_cells);

/* The architecture supplies these: a CPU's node, the nodes only it has, and a pin's `interrupts`.
 */
void fdt_arch_cpu(struct fdt_writer *writer, unsigned index);
void fdt_arch_nodes(struct fdt_writer *writer, const struct boot_machine *machine);
void fdt_arch_interrupt(struct fdt_writer *writer, unsigned pin);
