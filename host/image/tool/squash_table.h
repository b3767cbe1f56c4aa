/* Squashfs's tables: streams of little-endian fields, compressed in blocks and kept in memory. */
#pragma once

#include "base/util.h"

#define SQUASH_TABLE_BLOCK_BYTES 8192

struct byte_list {
    uint8_t *bytes;
    size_t length;
    size_t capacity;
    bool has_failed; /* Memory ran out, and some bytes are missing. */
};

void byte_list_add(struct byte_list *list, const void *bytes, size_t length);
void byte_list_add_number(struct byte_list *list, uint64_t value, size_t width_bytes);

struct squash_table {
    struct byte_list stored; /* The blocks that are complete. */
    size_t open_bytes;
    char open[SQUASH_TABLE_BLOCK_BYTES];
};

void squash_table_add(struct squash_table *table, const void *bytes, size_t length);
void squash_table_add_number(struct squash_table *table, uint64_t value, size_t width_bytes);

/* Where the next byte will be: the offset of its block in the table, and its own in the block. */
struct squash_position {
    uint32_t block;
    uint16_t offset;
};

struct squash_position squash_table_position(const struct squash_table *table);

/* The same in one number. */
uint64_t squash_reference(struct squash_position position);

/* Completes the last block. */
void squash_table_finish(struct squash_table *table);

/* Lists where each block of a finished table is, once the table is at `start` in the image. */
void squash_table_locate_blocks(const struct squash_table *table, uint64_t start,
                                struct byte_list *locations);

/* Returns the length of `compressed`, which has room for `length`, or 0 if that saves nothing. */
size_t squash_compress(const char *bytes, size_t length, char *compressed);
