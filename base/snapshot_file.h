/*
 * A snapshot's two files, as far as a tool needs to know them to check and merge snapshots: the
 * frame of the state file, and the holes of the memory file. docs/snapshots.md has the format.
 * Only snapshot_file_read() allocates.
 */
#pragma once

#include "base/error.h"
#include "base/state.h"

#define SNAPSHOT_FORMAT          1
#define SNAPSHOT_STATE_NAME      "state"
#define SNAPSHOT_MEMORY_NAME     "memory"
#define SNAPSHOT_STATE_MAX_BYTES (2 * MIB)
#define SNAPSHOT_HEADER_BYTES    80
#define SNAPSHOT_ID_BYTES        16
#define SNAPSHOT_WITNESS_BYTES   4096
#define SNAPSHOT_NO_WITNESS      UINT64_MAX

/* The checksum of one block of memory. Checking all of it would mean reading all of it. */
struct snapshot_witness {
    uint64_t offset; /* Or SNAPSHOT_NO_WITNESS. */
    uint32_t crc;
};

struct snapshot_header {
    uint8_t id[SNAPSHOT_ID_BYTES];
    uint8_t base_id[SNAPSHOT_ID_BYTES]; /* Of the snapshot that a diff builds on; else zeros. */
    uint64_t memory_bytes;
    struct snapshot_witness latest;    /* Differs in every other snapshot of the guest. */
    struct snapshot_witness inherited; /* For a diff: a block that only its base holds. */
};

struct snapshot_file {
    struct snapshot_header header;
    struct state body; /* Set to load what follows the header. body.data is the whole file. */
};

uint32_t snapshot_crc(const void *bytes, size_t length);

/* `state` has saved a body from SNAPSHOT_HEADER_BYTES on. Adds the header and the checksum. */
void snapshot_file_seal(struct state *state, const struct snapshot_header *header);

/* Check the frame: magic, length, checksum, format. After a read, free() file->body.data. */
int snapshot_file_parse(struct snapshot_file *file, uint8_t *data, size_t length,
                        struct error *err);
int snapshot_file_read(struct snapshot_file *file, const char *path, struct error *err);

bool snapshot_witness_holds(const struct snapshot_witness *witness, int memory_fd);
/* Fails unless the file is all of the memory that goes with the header. */
int snapshot_check_memory(const struct snapshot_header *header, int memory_fd, const char *path,
                          struct error *err);

/* The next run of data at or after *end: 1 if there is one, 0 if not, -1 with errno on failure. */
int snapshot_next_extent(int fd, uint64_t *start, uint64_t *end);

/*
 * Merges: writes every run of data of `from_fd`, zeros too, to the same place in `to_fd`.
 * Returns -1 with errno on failure.
 */
int snapshot_overlay(int from_fd, int to_fd, void *buffer, size_t buffer_bytes);
