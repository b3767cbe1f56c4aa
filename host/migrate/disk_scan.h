/*
 * Sends the blocks of a disk that differ from what was last sent. The monitor keeps no log of where
 * a guest writes, so each pass reads all the disk's data and compares checksums. For a job.
 */
#pragma once

#include "host/keeper/disks.h"
#include "host/migrate/migration_stream.h"

#include <nettle/umac.h>

/* Data is left out, or sent as ZEROS, in aligned blocks of this size. */
#define BLOCK_BYTES (64 * KIB)

struct disk_scan {
    const struct guest_disk *disk;
    unsigned target;
    uint64_t *sums; /* Of each block as the receiver has it; 0 for zeros. */
    uint8_t *block;
    uint64_t offset, data_start, data_end;
    struct umac64_ctx hash; /* Its key is random, so no guest can make two blocks look alike. */
};

/* It lasts as long as the process. */
int disk_scan_open(struct disk_scan *scan, const struct guest_disk *disk, unsigned target,
                   struct error *err);
void disk_scan_begin(struct disk_scan *scan);
/* Goes on for a moment. Returns 1 if there is more, 0 at the disk's end, or -1. */
int disk_scan_step(struct disk_scan *scan, struct migration_stream *stream, struct error *err);

/* Adds a block as DATA, or as ZEROS if `bytes` is NULL. */
int block_send(struct migration_stream *stream, unsigned target, uint64_t offset,
               const uint8_t *bytes, uint64_t length, struct error *err);
