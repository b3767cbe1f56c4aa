/* Puts a kernel, an initrd, a command line and the machine's tables in guest memory. Set-up only.
 */
#pragma once

#include "boot/boot_machine.h"
#include "boot/cmdline.h"

/* 256 bits for the random number generator, and 64 to place the kernel by. */
#define BOOT_SEED_BYTES 40

enum boot_tables {
    BOOT_TABLES_AUTO,
    BOOT_TABLES_DT,
    BOOT_TABLES_ACPI
};

struct boot_request {
    const char *kernel_path;
    const char *initrd_path; /* NULL for none. */
    struct cmdline_request cmdline;
    enum boot_tables tables;
    uint8_t seed[BOOT_SEED_BYTES];
    int kernel_fd, initrd_fd;
};

/* How the first vCPU starts. */
struct boot_entry {
    gpa_t address;
    gpa_t argument;
    bool has_power_button;
};

/* Opens the request's paths and reads nothing, so that a jail can come before boot_load(). */
int boot_open_files(struct boot_request *request, struct error *err);
/* Also after a failure. */
void boot_close_files(struct boot_request *request);

/* Guest memory must be all zeros. */
int boot_load(const struct boot_machine *machine, const struct boot_request *request,
              struct boot_entry *entry, struct error *err);
