/*
 * The split virtqueue (virtio 1.2, section 2.7): the only code that reads a ring or a descriptor.
 * For the device's thread. A queue that is closed, or broken, is empty.
 */
#pragma once

#include "base/guest_memory.h"
#include "virtio/iov.h"

#define VIRTQ_SIZE_MAX 256
/* The most descriptors in one chain, an indirect table's included. */
#define VIRTQ_CHAIN_MAX VIRTQ_SIZE_MAX

/* Where the driver says that a queue lies. */
struct virtq_layout {
    uint32_t size;
    gpa_t descriptors, available, used;
};

enum virtq_direction {
    VIRTQ_FROM_GUEST, /* Only buffers that the device reads. */
    VIRTQ_TO_GUEST,   /* Only buffers that it writes. */
    VIRTQ_BOTH,       /* The first kind, then the second. */
};

struct virtq {
    const struct guest_memory *memory;
    const uint8_t *descriptors, *available; /* In guest memory, as is `used`. */
    uint8_t *used;
    uint16_t size; /* 0 while closed. */
    bool event_index, indirect;
    uint16_t next_available, next_used;
    uint16_t seen_available; /* The driver's index, loaded again only once it has been reached. */
    uint16_t published;      /* The used index that the guest can see. */
    uint16_t interrupted_at; /* `published` when an interrupt was last considered. */
    const char *fault;       /* Why the queue is broken, or NULL. */
    bool in_flight[VIRTQ_SIZE_MAX];
};

/* Every part lies in guest RAM, and no part is empty. */
struct virtq_chain {
    uint16_t head;
    struct iov_list readable, writable;
    struct iovec parts[VIRTQ_CHAIN_MAX];
};

/* Starts both rings at `index`. Returns what is wrong with the layout, or NULL. */
const char *virtq_open(struct virtq *queue, const struct guest_memory *memory,
                       const struct virtq_layout *layout, uint64_t features, uint16_t index);
void virtq_close(struct virtq *queue);

/* Takes the next chain. If there is none, the guest will notify the device of the next one. */
bool virtq_pop(struct virtq *queue, enum virtq_direction direction, struct virtq_chain *chain);
/* Gives back the chain that was taken last. A device holds no chain while it is paused. */
void virtq_unpop(struct virtq *queue, uint16_t head);

/* These two are for an open queue. How many chains the driver has ever offered, modulo 2^16. */
uint16_t virtq_offered(const struct virtq *queue);
/* Whether that count has reached `target`. If not, the guest will notify the device when it has. */
bool virtq_await(struct virtq *queue, uint16_t target);

/* Completes a chain. The guest sees nothing of that before virtq_publish(). */
void virtq_complete(struct virtq *queue, uint16_t head, uint32_t written_bytes);
void virtq_publish(struct virtq *queue);
/* Both in one. */
void virtq_push(struct virtq *queue, uint16_t head, uint32_t written_bytes);

/* Whether the guest wants an interrupt for what was published since the last call. */
bool virtq_take_interrupt(struct virtq *queue);
