/* What the block device's set-up and its handling of requests share. */
#pragma once

#include "devices/block/bounce.h"
#include "devices/block/pace.h"
#include "devices/limiter.h"

#include <sys/queue.h>

/* A chain also holds the header and the status. */
#define BLOCK_SEGMENTS_MAX      (VIRTQ_CHAIN_MAX - 2)
#define BLOCK_SEGMENT_MAX_BYTES (256 * KIB)
#define BLOCK_REQUEST_MAX_BYTES (64 * MIB)
#define BLOCK_DISCARD_MAX_BYTES GIB
/* A turn ends in an interrupt, so after a short one the guest refills while the device goes on. */
#define BLOCK_TURN_BUDGET 16

struct block_request {
    SLIST_ENTRY(block_request) link;
    uint32_t type;
    uint8_t *status;       /* The chain's last writable byte. */
    uint32_t size_bytes;   /* Of the data. */
    uint32_t answer_bytes; /* The data that success writes to the guest. */
    struct engine_job job;
    struct virtq_chain chain;
};

struct block {
    struct virtio_device device;
    char serial[BLOCK_SERIAL_BYTES];
    bool read_only, replaces_placeholder;
    bool written;
    /*
     * Linux reports a failed write-back to one sync and drops the data, so the next would succeed.
     * This keeps the errno, and fails every later flush.
     */
    int sync_error;
    _Atomic bool has_failed;
    _Atomic int untaken_error;
    struct engine engine;
    struct virtio_watch completions;
    struct limiter limiter;
    struct pace pace;
    uint64_t unpaced_requests; /* Completed since the last block_rest(). */

    struct block_memory {
        uint8_t bounce[BOUNCE_BYTES];
        struct block_request requests[ENGINE_DEPTH];
    } *memory;
    unsigned requests_touched; /* Freed ones are used first, so the rest cost no memory. */
    SLIST_HEAD(, block_request) free, slow;

    int swap_send_fd, swap_receive_fd;
    _Atomic bool swap_pending; /* While it is not, the control thread may read the disk's facts. */
    _Atomic int swap_error;
};

static inline struct block *block_of(const struct virtio_device *device)
{
    return CONTAINER_OF(device, struct block, device);
}

void block_work(struct virtio_device *device);
void block_rest(struct virtio_device *device);
void block_drain(struct virtio_device *device);
