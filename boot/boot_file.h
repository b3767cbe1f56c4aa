/* A kernel or initrd file, and what its content says it is. Set-up only. */
#pragma once

#include "base/error.h"
#include "base/guest_memory.h"

#define IMAGE_HEAD_BYTES 4096
#define IMAGE_CURE       "copy or build it again"

enum image_format {
    IMAGE_OTHER,
    IMAGE_ELF,
    IMAGE_BZIMAGE,
    IMAGE_ARM64,
    IMAGE_ZBOOT,
    IMAGE_GZIP
};

struct boot_file {
    const char *role, *path; /* "kernel" or "initrd". */
    int fd;                  /* The caller's. */
    uint64_t size_bytes;
    enum image_format format;
    const char *description;        /* "a cpio archive", for messages. */
    uint8_t head[IMAGE_HEAD_BYTES]; /* Padded with zeros. */
};

int image_open_kernel(struct boot_file *image, const char *path, int fd, struct error *err);
/* Refuses a file that is a kernel. */
int image_open_initrd(struct boot_file *image, const char *path, int fd, struct error *err);
/* Sets the format and the description anew, for a head that was unpacked. */
void image_identify(struct boot_file *image);

/* Fails, calling the file truncated, unless it holds all of the range. */
int image_require(const struct boot_file *image, uint64_t offset, uint64_t length,
                  struct error *err);
int image_read(const struct boot_file *image, uint64_t offset, void *buffer, size_t length,
               struct error *err);
int image_read_to_guest(const struct boot_file *image, uint64_t offset, uint64_t length,
                        const struct guest_memory *memory, gpa_t address, struct error *err);

/* Fails unless the first `needed_bytes` of RAM exist, and an initrd in them ends within the limit.
 */
int image_check_room(const struct guest_memory *memory, uint64_t needed_bytes, uint64_t limit_bytes,
                     bool has_initrd, struct error *err);

/* Fails with "kernel PATH is WHAT; CURE". */
int image_refuse(const struct boot_file *image, const char *what, const char *cure,
                 struct error *err);
