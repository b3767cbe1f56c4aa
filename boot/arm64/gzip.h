/* Unpacks gzip data from a file, no further than its caller asks. Set-up only. */
#pragma once

#include "boot/boot_file.h"

#include <zlib.h>

#define GZIP_CHUNK_BYTES (32 * KIB)

struct gzip {
    const struct boot_file *file;
    uint64_t offset; /* Of the first byte not yet read. */
    bool has_ended;  /* And its checksum was right. */
    z_stream stream;
    uint8_t chunk[GZIP_CHUNK_BYTES];
};

/* `gzip` starts as zeros, and may be closed in any case. */
int gzip_open(struct gzip *gzip, const struct boot_file *file, uint64_t offset, struct error *err);
/* Returns how many bytes it gave: fewer than `length`, which is below 2 GiB, only at the end. */
ssize_t gzip_read(struct gzip *gzip, void *buffer, size_t length, struct error *err);
void gzip_close(struct gzip *gzip);
