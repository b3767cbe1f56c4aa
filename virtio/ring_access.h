/* Every access to a ring or a descriptor table, for queue.c. Each touches guest memory once. */
#pragma once

#include "base/observe.h"

#include <linux/virtio_ring.h>
#include <stdatomic.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "virtio's fields are used as they are");

/* Pairs with the barrier that the driver puts before it stores an index. */
static inline uint16_t load_acquire(const uint8_t *field)
{
    uint16_t value = __atomic_load_n((const uint16_t *)field, __ATOMIC_ACQUIRE);

    observe_fetch(field, &value, sizeof(value));
    return value;
}

/* Pairs with the barrier that the driver puts after it loads an index. */
static inline void store_release(uint8_t *field, uint16_t value)
{
    __atomic_store_n((uint16_t *)field, value, __ATOMIC_RELEASE);
    observe_store(field, &value, sizeof(value));
}

/*
 * Each side stores its index and then loads the other's wish for a notification, or the reverse.
 * With a full barrier between on both sides, at least one of them sees the other's store.
 */
static inline void barrier_store_load(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/* An indirect table need not be aligned. */
static inline struct vring_desc load_descriptor(const uint8_t *entry)
{
    struct vring_desc copy;

    observed_copy(&copy, entry, sizeof(copy));
    /* Keeps the compiler from fetching a field from the guest again in place of the copy. */
    __asm__ volatile("" : "+m"(copy));
    return copy;
}

static inline void store_used(uint8_t *entry, uint16_t head, uint32_t written_bytes)
{
    observed_copy(entry, &(struct vring_used_elem){head, written_bytes},
                  sizeof(struct vring_used_elem));
}
