#include "virtio/queue.h"

#include "base/observe.h"

#include <assert.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "virtio's fields are used as they are");

/* Pairs with the barrier that the driver puts before it stores an index. */
static uint16_t load_acquire(const uint16_t *field)
{
    uint16_t value = __atomic_load_n(field, __ATOMIC_ACQUIRE);

    observe_fetch(field, &value, sizeof(value));
    return value;
}

/* Pairs with the barrier that the driver puts after it loads an index. */
static void store_release(uint16_t *field, uint16_t value)
{
    __atomic_store_n(field, value, __ATOMIC_RELEASE);
    observe_store(field, &value, sizeof(value));
}

/*
 * Each side stores its index and then loads the other's wish for a notification, or the reverse.
 * With a full barrier between on both sides, at least one of them sees the other's store.
 */
static void barrier_store_load(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/* The rings' sizes include the event index at their ends. */
static size_t available_bytes(size_t size)
{
    return sizeof(struct vring_avail) + (size + 1) * sizeof(uint16_t);
}

static size_t used_bytes(size_t size)
{
    return sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) + sizeof(uint16_t);
}

const char *virtq_open(struct virtq *queue, const struct guest_memory *memory,
                       const struct virtq_layout *layout, uint64_t features, uint16_t index)
{
    size_t size = layout->size;

    if (size == 0 || size > VIRTQ_SIZE_MAX || (size & (size - 1)) != 0)
        return "a queue's size is not a power of two up to 256";
    if (layout->descriptors.value % VRING_DESC_ALIGN_SIZE != 0 ||
        layout->available.value % VRING_AVAIL_ALIGN_SIZE != 0 ||
        layout->used.value % VRING_USED_ALIGN_SIZE != 0)
        return "a ring is misaligned";

    struct virtq opened = {
        .memory = memory,
        .descriptors =
            guest_memory_at(memory, layout->descriptors, size * sizeof(struct vring_desc)),
        .available = guest_memory_at(memory, layout->available, available_bytes(size)),
        .used = guest_memory_at(memory, layout->used, used_bytes(size)),
        .size = (uint16_t)size,
        .event_index = features & BIT(VIRTIO_RING_F_EVENT_IDX),
        .indirect = features & BIT(VIRTIO_RING_F_INDIRECT_DESC),
        .next_available = index,
        .next_used = index,
        .seen_available = index,
        .published = index,
        .interrupted_at = index,
    };
    if (!opened.descriptors || !opened.available || !opened.used)
        return "a ring lies outside guest memory";
    *queue = opened;
    return NULL;
}

uint16_t virtq_offered(const struct virtq *queue)
{
    return load_acquire(&queue->available->idx);
}

/* Asks for a notification once the driver's index passes `seen`, and loads that index again. */
static uint16_t ask_for_notification(struct virtq *queue, uint16_t seen)
{
    if (queue->event_index) {
        uint16_t *available_event = (uint16_t *)&queue->used->ring[queue->size];

        store_release(available_event, seen);
        guest_memory_mark_dirty(queue->memory, available_event, sizeof(*available_event));
        barrier_store_load();
    }
    return virtq_offered(queue);
}

bool virtq_await(struct virtq *queue, uint16_t target)
{
    return (int16_t)(ask_for_notification(queue, target - 1) - target) >= 0;
}

/* An indirect table need not be aligned. */
static struct vring_desc copy_descriptor(const void *table, unsigned index)
{
    struct vring_desc copy;

    observed_copy(&copy, (const uint8_t *)table + index * sizeof(copy), sizeof(copy));
    /* Keeps the compiler from fetching a field from the guest again in place of the copy. */
    __asm__ volatile("" : "+m"(copy));
    return copy;
}

static const char *add_buffer(const struct virtq *queue, enum virtq_direction direction,
                              const struct vring_desc *descriptor, struct virtq_chain *chain)
{
    void *host = guest_memory_at(queue->memory, GPA(descriptor->addr), descriptor->len);

    if (!host)
        return "a buffer lies outside guest memory";
    if (descriptor->flags & VRING_DESC_F_WRITE) {
        if (direction == VIRTQ_FROM_GUEST)
            return "a buffer to send is marked as writable";
        iov_append(&chain->writable, host, descriptor->len);
    } else {
        if (direction == VIRTQ_TO_GUEST || chain->writable.count > 0)
            return "a buffer to fill is marked as read-only";
        iov_append(&chain->readable, host, descriptor->len);
        chain->writable.parts = chain->parts + chain->readable.count;
    }
    if (chain->readable.size_bytes + chain->writable.size_bytes > UINT32_MAX)
        return "a chain holds 4 GiB or more";
    return NULL;
}

static const char *walk_chain(const struct virtq *queue, enum virtq_direction direction,
                              struct virtq_chain *chain)
{
    const void *table = queue->descriptors;
    unsigned table_size = queue->size;
    unsigned index = chain->head;
    bool may_go_indirect = queue->indirect;

    chain->readable = chain->writable = (struct iov_list){.parts = chain->parts};
    for (unsigned buffers = 0; buffers < VIRTQ_CHAIN_MAX;) {
        if (index >= table_size)
            return "a descriptor's index lies outside its table";

        struct vring_desc descriptor = copy_descriptor(table, index);
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            if (!may_go_indirect || (descriptor.flags & VRING_DESC_F_NEXT))
                return "an indirect descriptor stands where none may";
            table = guest_memory_at(queue->memory, GPA(descriptor.addr), descriptor.len);
            if (!table || descriptor.len % sizeof(descriptor) != 0)
                return "an indirect table has a bad address or length";
            table_size = descriptor.len / sizeof(descriptor);
            index = 0;
            may_go_indirect = false;
            continue;
        }

        const char *fault = add_buffer(queue, direction, &descriptor, chain);
        if (fault || !(descriptor.flags & VRING_DESC_F_NEXT))
            return fault;
        index = descriptor.next;
        buffers++;
    }
    return "a chain loops or is too long";
}

static const char *take_chain(struct virtq *queue, enum virtq_direction direction,
                              struct virtq_chain *chain)
{
    uint16_t head = load_acquire(&queue->available->ring[queue->next_available % queue->size]);

    chain->head = head;
    const char *fault = walk_chain(queue, direction, chain);
    if (fault)
        return fault;
    if (queue->in_flight[head / 64] & BIT(head % 64))
        return "a chain was offered while it is in flight";
    queue->in_flight[head / 64] |= BIT(head % 64);
    queue->next_available++;

    /* The dirty log is read only in a pause, which no chain outlasts, so now is early enough. */
    for (unsigned i = 0; i < chain->writable.count; i++)
        guest_memory_mark_dirty(queue->memory, chain->writable.parts[i].iov_base,
                                chain->writable.parts[i].iov_len);
    return NULL;
}

static bool has_available(struct virtq *queue)
{
    if (queue->seen_available != queue->next_available)
        return true;

    uint16_t index = virtq_offered(queue);
    if (index == queue->next_available)
        index = ask_for_notification(queue, index);
    if ((uint16_t)(index - queue->next_available) > queue->size)
        queue->fault = "more chains are available than the ring holds";
    else
        queue->seen_available = index;
    return queue->seen_available != queue->next_available;
}

bool virtq_pop(struct virtq *queue, enum virtq_direction direction, struct virtq_chain *chain)
{
    if (queue->size == 0 || queue->fault || !has_available(queue))
        return false;
    queue->fault = take_chain(queue, direction, chain);
    return !queue->fault;
}

static void release_head(struct virtq *queue, uint16_t head)
{
    assert(head < queue->size && (queue->in_flight[head / 64] & BIT(head % 64)));
    queue->in_flight[head / 64] &= ~BIT(head % 64);
}

void virtq_unpop(struct virtq *queue, uint16_t head)
{
    release_head(queue, head);
    queue->next_available--;
}

void virtq_complete(struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    struct vring_used_elem used = {.id = head, .len = written_bytes};

    release_head(queue, head);
    observed_copy(&queue->used->ring[queue->next_used++ % queue->size], &used, sizeof(used));
}

void virtq_publish(struct virtq *queue)
{
    if (queue->published == queue->next_used)
        return;
    queue->published = queue->next_used;
    store_release(&queue->used->idx, queue->published);
    guest_memory_mark_dirty(queue->memory, queue->used, used_bytes(queue->size));
}

void virtq_push(struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    virtq_complete(queue, head, written_bytes);
    virtq_publish(queue);
}

bool virtq_take_interrupt(struct virtq *queue)
{
    uint16_t before = queue->interrupted_at;

    if (before == queue->published)
        return false;
    queue->interrupted_at = queue->published;

    barrier_store_load();
    if (!queue->event_index)
        return !(load_acquire(&queue->available->flags) & VRING_AVAIL_F_NO_INTERRUPT);
    uint16_t used_event = load_acquire(&queue->available->ring[queue->size]);
    return vring_need_event(used_event, queue->published, before);
}
