/*
 * The content of a squashfs image's files. A file of a block or more is a run of compressed blocks,
 * smaller ones share a block (a fragment), and equal files are stored once.
 */
#pragma once

#include "host/image/tool/spool.h"
#include "host/image/tool/squash_table.h"

#include <nettle/sha2.h>

#define SQUASH_BLOCK_LOG   16
#define SQUASH_BLOCK_BYTES (1U << SQUASH_BLOCK_LOG)
#define SQUASH_NONE        UINT32_MAX
/* A prime, so that round sizes spread. */
#define SQUASH_SIZE_CLASSES 1048573

/* Where a file's content went. */
struct squash_extent {
    struct squash_extent *next;
    uint8_t digest[SHA256_DIGEST_SIZE];
    uint64_t start;
    uint64_t hole_bytes;
    uint32_t fragment; /* Or SQUASH_NONE. */
    uint32_t fragment_offset;
    size_t block_count;
    uint32_t blocks[]; /* Their stored sizes, as an inode lists them. */
};

struct squash_data {
    int fd;
    uint64_t end; /* Of what is written. */
    struct spool *spool;
    struct squash_table fragments;
    uint32_t fragment_count;

    size_t file_count;
    uint8_t files_of_size[SQUASH_SIZE_CLASSES]; /* 0, 1, or 2 for more. */
    struct squash_extent **buckets;             /* By digest; one for each file. */
    struct squash_extent *unshared;             /* The last file, if no other can equal it. */
    size_t fragment_bytes;
    char fragment[SQUASH_BLOCK_BYTES];
    char compressed[SQUASH_BLOCK_BYTES];
    struct reader reader;
};

/* Announces a file. Do so for all before the first is added. */
void squash_data_expect(struct squash_data *data, uint64_t size_bytes);

/* The result lasts until the next call, and is NULL on failure. */
const struct squash_extent *squash_data_add(struct squash_data *data, const struct content *content,
                                            struct error *err);

/* Writes the last fragment. */
int squash_data_finish(struct squash_data *data, struct error *err);

/* Writes anything else at the end of the image. */
int squash_data_append(struct squash_data *data, const void *bytes, size_t length,
                       struct error *err);

void squash_data_free(struct squash_data *data);
