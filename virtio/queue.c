/* The comments that start with @ are for the proofs; proofs/ has what they name. */
#include "virtio/queue.h"

#include "virtio/ring_access.h"

#include <assert.h>
#include <linux/virtio_config.h>

/* Where each ring has its index, and its nth entry. An event index follows the last entry. */
#define INDEX_AT              offsetof(struct vring_avail, idx)
#define AVAILABLE_ENTRY_AT(n) (sizeof(struct vring_avail) + (n) * sizeof(uint16_t))
#define USED_ENTRY_AT(n)      (sizeof(struct vring_used) + (n) * sizeof(struct vring_used_elem))
#define AVAILABLE_BYTES(size) (AVAILABLE_ENTRY_AT(size) + sizeof(uint16_t))
#define USED_BYTES(size)      (USED_ENTRY_AT(size) + sizeof(uint16_t))

void virtq_close(struct virtq *queue)
{
    *queue = (struct virtq){0};
}

const char *virtq_open(struct virtq *queue, const struct guest_memory *memory,
                       const struct virtq_layout *layout, uint64_t features, uint16_t index)
{
    uint16_t size = (uint16_t)layout->size;

    if (size == 0 || layout->size > VIRTQ_SIZE_MAX || (size & (size - 1)) != 0)
        return "a queue's size is not a power of two up to 256";
    if (layout->descriptors.value % VRING_DESC_ALIGN_SIZE != 0 ||
        layout->available.value % VRING_AVAIL_ALIGN_SIZE != 0 ||
        layout->used.value % VRING_USED_ALIGN_SIZE != 0)
        return "a ring is misaligned";

    const uint8_t *descriptors =
        guest_memory_at(memory, layout->descriptors, size * sizeof(struct vring_desc));
    const uint8_t *available = guest_memory_at(memory, layout->available, AVAILABLE_BYTES(size));
    uint8_t *used = guest_memory_at(memory, layout->used, USED_BYTES(size));
    if (!descriptors || !available || !used)
        return "a ring lies outside guest memory";

    virtq_close(queue);
    queue->memory = memory;
    queue->descriptors = descriptors;
    queue->available = available;
    queue->used = used;
    queue->event_index = features & BIT(VIRTIO_RING_F_EVENT_IDX);
    queue->indirect = features & BIT(VIRTIO_RING_F_INDIRECT_DESC);
    queue->next_available = queue->next_used = queue->seen_available = index;
    queue->published = queue->interrupted_at = index;
    queue->size = size;
    return NULL;
}

uint16_t virtq_offered(const struct virtq *queue)
{
    return load_acquire(queue->available + INDEX_AT);
}

/* Asks for a notification once the driver's index passes `seen`, and loads that index again. */
static uint16_t ask_for_notification(struct virtq *queue, uint16_t seen)
{
    if (queue->event_index) {
        store_release(queue->used + USED_ENTRY_AT(queue->size), seen);
        guest_memory_mark_dirty(queue->memory, queue->used, USED_BYTES(queue->size));
        barrier_store_load();
    }
    return virtq_offered(queue);
}

bool virtq_await(struct virtq *queue, uint16_t target)
{
    return (int16_t)(ask_for_notification(queue, target - 1) - target) >= 0;
}

static const char *add_buffer(const struct guest_memory *memory, enum virtq_direction direction,
                              struct vring_desc descriptor, struct virtq_chain *chain)
{
    void *host = guest_memory_at(memory, GPA(descriptor.addr), descriptor.len);

    if (!host)
        return "a buffer lies outside guest memory";
    if (descriptor.flags & VRING_DESC_F_WRITE) {
        if (direction == VIRTQ_FROM_GUEST)
            return "a buffer to send is marked as writable";
        iov_append(&chain->writable, host, descriptor.len);
        /* The dirty log is read only in a pause, which no chain outlasts, so now is early enough.
         */
        guest_memory_mark_dirty(memory, host, descriptor.len);
    } else {
        if (direction == VIRTQ_TO_GUEST || chain->writable.count > 0)
            return "a buffer to fill is marked as read-only";
        iov_append(&chain->readable, host, descriptor.len);
        chain->writable.parts = chain->parts + chain->readable.count;
    }
    if (chain->readable.size_bytes + chain->writable.size_bytes > UINT32_MAX)
        return "a chain holds 4 GiB or more";
    return NULL;
}

static const char *walk_chain(const struct virtq *queue, enum virtq_direction direction,
                              struct virtq_chain *chain)
{
    const struct guest_memory *memory = queue->memory;
    const uint8_t *table = queue->descriptors;
    unsigned table_size = queue->size;
    unsigned index = chain->head;
    bool may_go_indirect = queue->indirect;

    chain->readable = chain->writable = (struct iov_list){.parts = chain->parts};
    /*@ WALKING_LOOP */
    for (unsigned buffers = 0; buffers < VIRTQ_CHAIN_MAX;) {
        if (index >= table_size)
            return "a descriptor's index lies outside its table";

        struct vring_desc descriptor = load_descriptor(table + index * sizeof(descriptor));
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            if (!may_go_indirect || (descriptor.flags & VRING_DESC_F_NEXT))
                return "an indirect descriptor stands where none may";
            table = guest_memory_at(memory, GPA(descriptor.addr), descriptor.len);
            if (!table || descriptor.len % sizeof(descriptor) != 0)
                return "an indirect table has a bad address or length";
            table_size = descriptor.len / sizeof(descriptor);
            index = 0;
            may_go_indirect = false;
            continue;
        }

        const char *fault = add_buffer(memory, direction, descriptor, chain);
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
    uint16_t head =
        load_acquire(queue->available + AVAILABLE_ENTRY_AT(queue->next_available % queue->size));

    chain->head = head;
    const char *fault = walk_chain(queue, direction, chain);
    if (fault)
        return fault;
    if (queue->in_flight[head])
        return "a chain was offered while it is in flight";
    queue->in_flight[head] = true;
    queue->next_available++;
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
    return queue->fault == NULL;
}

static void release_head(struct virtq *queue, uint16_t head)
{
    assert(head < queue->size && queue->in_flight[head]);
    queue->in_flight[head] = false;
}

void virtq_unpop(struct virtq *queue, uint16_t head)
{
    release_head(queue, head);
    queue->next_available--;
}

void virtq_complete(struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    release_head(queue, head);
    store_used(queue->used + USED_ENTRY_AT(queue->next_used++ % queue->size), head, written_bytes);
}

void virtq_publish(struct virtq *queue)
{
    if (queue->published == queue->next_used)
        return;
    queue->published = queue->next_used;
    store_release(queue->used + INDEX_AT, queue->published);
    guest_memory_mark_dirty(queue->memory, queue->used, USED_BYTES(queue->size));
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
        return !(load_acquire(queue->available) & VRING_AVAIL_F_NO_INTERRUPT);
    uint16_t used_event = load_acquire(queue->available + AVAILABLE_ENTRY_AT(queue->size));
    return vring_need_event(used_event, queue->published, before);
}
