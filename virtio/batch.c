#include "virtio/batch.h"

#include <string.h>

static void move_to_front(struct virtq_batch *batch)
{
    if (batch->first > 0) {
        batch->end -= batch->first;
        memmove(batch->buffers, batch->buffers + batch->first,
                batch->end * sizeof(*batch->buffers));
        memmove(batch->parts, batch->room.parts, batch->room.count * sizeof(*batch->parts));
        batch->first = 0;
    }
    batch->room.parts = batch->parts;
}

bool virtq_batch_fill(struct virtq_batch *batch, uint64_t size_bytes)
{
    struct virtq *queue = batch->queue;
    const struct iov_list *buffer = &batch->chain.writable;

    if (batch->room.size_bytes < size_bytes)
        move_to_front(batch);
    while (batch->room.size_bytes < size_bytes) {
        if (batch->room.count + VIRTQ_CHAIN_MAX > VIRTQ_BATCH_PARTS_MAX)
            return true;
        if (batch->end > 0 && batch->end == queue->size)
            return true;
        if (!virtq_pop(queue, VIRTQ_TO_GUEST, &batch->chain))
            return false;
        if (buffer->size_bytes < batch->least_bytes) {
            virtq_unpop(queue, batch->chain.head);
            queue->fault = "a receive buffer is too small";
            return false;
        }
        batch->buffers[batch->end++] =
            (struct virtq_batch_buffer){batch->chain.head, (uint32_t)buffer->size_bytes};
        iov_append_range(&batch->room, buffer, 0, buffer->size_bytes);
    }
    return true;
}

void virtq_batch_complete(struct virtq_batch *batch, uint32_t written_bytes)
{
    const struct virtq_batch_buffer *buffer = &batch->buffers[batch->first++];

    iov_skip(&batch->room, buffer->size_bytes);
    virtq_complete(batch->queue, buffer->head, written_bytes);
}

void virtq_batch_release(struct virtq_batch *batch)
{
    while (batch->end > batch->first)
        virtq_unpop(batch->queue, batch->buffers[--batch->end].head);
    batch->first = batch->end = 0;
    batch->room = (struct iov_list){.parts = batch->parts};
}
