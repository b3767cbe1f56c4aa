/* The machine as a flattened device tree. Set-up only. */
#pragma once

#include "base/error.h"
#include "boot/machine.h"

enum {
    FDT_PHANDLE_INTERRUPTS = 1,
    FDT_PHANDLE_PLATFORM
};

/* Keeps the first libfdt error, so that a tree is written as a plain list of calls. */
struct fdt_writer {
    void *blob;
    int error;
};

/* Returns the tree's size. `blob` is aligned to 8 bytes. */
ssize_t fdt_write_machine(const struct boot_machine *machine, void *blob, size_t size,
                          struct error *err);

/* For the architecture's part. */
void fdt_open_node(struct fdt_writer *writer, const char *name);
void fdt_open_device(struct fdt_writer *writer, const char *name, const char *compatible,
                     gpa_t address, uint64_t size_bytes);
void fdt_close_node(struct fdt_writer *writer);
void fdt_put_flag(struct fdt_writer *writer, const char *name);
void fdt_put_text(struct fdt_writer *writer, const char *name, const char *text);
void fdt_put_cell(struct fdt_writer *writer, const char *name, uint32_t value);
void fdt_put_bytes(struct fdt_writer *writer, const char *name, const void *bytes, size_t length);

/* The architecture supplies these: its interrupt controller, and the `interrupts` of a pin. */
void fdt_arch_nodes(struct fdt_writer *writer);
void fdt_arch_interrupt(struct fdt_writer *writer, unsigned pin);
