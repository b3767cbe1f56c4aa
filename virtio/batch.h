/*
 * Receive buffers taken ahead, so that one host call can fill several. For the device's thread.
 * They are held from turn to turn, so its `drain` must call virtq_batch_release().
 */
#pragma once

#include "virtio/queue.h"

/* Below IOV_MAX, with room for a header of the device's own. */
#define VIRTQ_BATCH_PARTS_MAX (3 * VIRTQ_CHAIN_MAX)

struct virtq_batch {
    struct virtq *queue;
    uint32_t least_bytes; /* A smaller buffer breaks the queue. */
    struct iov_list room; /* All the buffers, end to end. */
    unsigned first, end;  /* Those of `buffers` that are held. */
    struct virtq_batch_buffer {
        uint16_t head;
        uint32_t size_bytes;
    } buffers[VIRTQ_SIZE_MAX];
    struct virtq_chain chain;
    struct iovec parts[VIRTQ_BATCH_PARTS_MAX];
};

/* Takes buffers until it has `size_bytes`. Returns false if waiting may bring more of them. */
bool virtq_batch_fill(struct virtq_batch *batch, uint64_t size_bytes);

/* Completes the first buffer, without publishing it. */
void virtq_batch_complete(struct virtq_batch *batch, uint32_t written_bytes);

/* Gives back the buffers that were not used. */
void virtq_batch_release(struct virtq_batch *batch);
