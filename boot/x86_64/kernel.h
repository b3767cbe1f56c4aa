/* What the x86-64 kernel formats have in common: a plan for loading, checked before any of it. */
#pragma once

#include "boot/boot_file.h"

#include <asm/bootparam.h>

#define KERNEL_PIECES_MAX 16
/* In the version string and the build salt of kernels that take a device tree. */
#define KERNEL_MARKER "thimble"
#define KERNEL_CURE   "give an x86-64 vmlinux or bzImage"

struct kernel_piece {
    uint64_t file_offset, file_bytes;
    gpa_t address;
};

/* All pieces lie in the file, and in memory between X86_KERNEL_LOWEST and `end`, below the hole. */
struct kernel_plan {
    struct kernel_piece pieces[KERNEL_PIECES_MAX];
    unsigned piece_count;
    gpa_t entry;
    gpa_t end; /* Of all that the kernel uses before it reads the memory map. */
    bool has_marker;
    struct setup_header header;
};

int kernel_plan_elf(const struct boot_file *image, struct kernel_plan *plan, struct error *err);
int kernel_plan_bzimage(const struct boot_file *image, struct kernel_plan *plan, struct error *err);
