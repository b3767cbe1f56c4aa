/* Writes guest RAM to a snapshot's memory file. Each returns -1 with errno on failure. */
#pragma once

#include "base/guest_memory.h"
#include "base/snapshot_file.h"

/* What spares reading pages that the guest never touched, which would bring them in. */
struct memory_hints {
    int pagemap_fd;      /* -1 if there is none: then every page is read. */
    int mapped_fd;       /* The file that RAM is a private view of, or -1. */
    uint64_t *discarded; /* A bit for each page that has ever been given back. */
    uint64_t *used;      /* Room for another such bitmap. */
};

/* Leaves set in hints.used the bit of each page that may be other than zeros. */
void memory_mark_used(const struct guest_memory *memory, struct memory_hints hints);

/* Every aligned unit that is not all zeros. A unit is a power of two, and a page or more. */
int memory_write_full(const struct guest_memory *memory, struct memory_hints hints,
                      uint64_t unit_bytes, int fd);

/* Every dirty page, zeros too. */
int memory_write_dirty(const struct guest_memory *memory, int fd, uint64_t *written_bytes);

/* The block that holds the byte at `offset`. */
struct snapshot_witness memory_witness(const struct guest_memory *memory, uint64_t offset);
/* A block that is neither dirty nor zeros, if there is one near the start. */
struct snapshot_witness memory_clean_witness(const struct guest_memory *memory,
                                             struct memory_hints hints);
