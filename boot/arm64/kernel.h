/* An arm64 kernel: an Image, as it is, in gzip, or in gzip inside an EFI program (vmlinuz.efi). */
#pragma once

#include "boot/arm64/gzip.h"

struct kernel {
    struct boot_file file; /* Its head is the Image's, once unpacked. */
    bool is_packed;
    struct gzip gzip;
    gpa_t entry; /* Where the Image starts. */
    uint64_t memory_bytes;
};

/* Declare a kernel with this, so that it is closed on every path. */
#define AUTO_KERNEL(name) __attribute__((cleanup(kernel_close))) struct kernel name = {0}

/* Checks the header, and chooses the kernel's place. */
int kernel_open(struct kernel *kernel, const char *path, int fd, struct error *err);
/* `target` has room for memory_bytes. */
int kernel_read(struct kernel *kernel, uint8_t *target, struct error *err);
void kernel_close(struct kernel *kernel);
