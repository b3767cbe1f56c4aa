/* virtio-blk on a raw file or a block device. These are for the control thread. */
#pragma once

#include "devices/rate_limit.h"
#include "virtio/device.h"

#include <limits.h>

#define BLOCK_SERIAL_BYTES 20
/* The kernel threads that a disk's io_uring may add to the process. */
#define BLOCK_WORKERS_MAX 8

enum block_engine {
    BLOCK_ENGINE_AUTO, /* io_uring where the host allows it. */
    BLOCK_ENGINE_URING,
    BLOCK_ENGINE_SYNC,
};

struct block_config {
    char path[PATH_MAX];
    char serial[BLOCK_SERIAL_BYTES + 1];
    bool read_only;
    bool direct;
    bool raw;                  /* The user vouches for the format: do not refuse a qcow2 header. */
    bool ignore_flush;         /* Offer no flush, and never sync but when the monitor asks. */
    bool replaces_placeholder; /* A saved guest had a disk of another size here, and is told. */
    enum block_engine engine;
    struct rate_limit_config limit;
};

/* A `swappable` disk has a socket pair for block_swap(). */
struct virtio_device *block_create(const struct block_config *config, bool swappable,
                                   const struct virtio_host *host, struct error *err);

/*
 * Opens and checks config->path and sends it to the device's thread, which finishes its I/O, takes
 * the new disk, tells the guest and settles. block_swap_error() then gives an errno or 0.
 */
int block_swap(struct virtio_device *device, const struct block_config *config, struct error *err);
int block_swap_error(const struct virtio_device *device);

/*
 * The errno with which the host first failed to change or sync the disk, once; else 0. A disk that
 * is swapped in starts afresh. The failure signals control_fd.
 */
int block_take_write_error(struct virtio_device *device);
/* Counts `error`, unless it is 0, as such a failure. For the device's thread too. */
void block_note_write_error(struct virtio_device *device, int error);

void block_set_limit(struct virtio_device *device, const struct rate_limit_config *limit);
