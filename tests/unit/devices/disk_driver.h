/* The guest's side of virtio-blk, for the disk's tests. */
#pragma once

#include "devices/block/block_internal.h"
#include "tests/unit/devices/checks.h"

#include <linux/virtio_blk.h>

#define SECTOR     512
#define DISK_BYTES (4 * MIB)

/* The engine is in `_i`. */
#define add_for_both_engines(tests, test)                                                          \
    tcase_add_loop_test(tests, test, BLOCK_ENGINE_URING, BLOCK_ENGINE_SYNC + 1)

/* Makes a file that holds the pattern. */
void make_image(const char *path, size_t size_bytes);
/* Its content, which lasts until the next call. */
const uint8_t *image_bytes(const char *path, size_t expected_size_bytes);

/* A swappable disk, on "disk" unless `config` names a path. Attaches it; or starts it too. */
void disk_attach(struct block_config config);
void disk_start(struct block_config config);
/* The message with which a disk is refused. */
const char *disk_refusal(struct block_config config);

/* Returns where the status will be. */
uint8_t *disk_submit(uint32_t type, uint64_t sector, void *data, uint32_t length);
/* These wait, and return the status. */
int disk_request(uint32_t type, uint64_t sector, void *data, uint32_t length);
int disk_range(uint32_t type, uint64_t sector, uint32_t sectors, uint32_t flags);

void add_disk_host_tests(TCase *tests);
