/*
 * For the value analyses: the virtqueue and the iovec helpers as their proved contracts describe
 * them, and the rest of a device's surroundings. Each model checks the buffers and the room that it
 * is given, and gives every count and size that its contract allows. What a list's parts point to is
 * not modelled, since only the iovec helpers look at that. Bytes from the guest are new at each read.
 */
#pragma once

#include "virtio/backend.h"

#include <__fc_builtin.h>
#include <assert.h>

/* Each read of it gives any value. */
static volatile uint64_t anything;

#define ANY(object) Frama_C_make_unknown((char *)&(object), sizeof(object))
#define GIVES_A_VERDICT assigns \result \from \nothing; ensures \result == 0 || \result == 1;

/*@ assigns \nothing; */
void event_signal(int event_fd);

/*@ requires \valid((char *)start + (0 .. length - 1));
    assigns \nothing; */
void must_be_writable(const void *start, size_t length);

/*@ requires \initialized((char *)start + (0 .. length - 1));
    assigns \nothing; */
void must_be_initialized(const void *start, size_t length);

static uint64_t any_up_to(uint64_t most)
{
    uint64_t value = anything;

    if (value > most)
        return most;
    return value;
}

/* An analysis starts from any state of its device, so one chain stands for all. */
static bool chain_was_taken, chain_is_held;
static uint8_t byte_in_guest;

bool virtq_pop(struct virtq *queue, enum virtq_direction direction, struct virtq_chain *chain)
{
    if (chain_was_taken || anything)
        return false;
    chain->head = any_up_to(VIRTQ_SIZE_MAX - 1);
    chain->readable =
        (struct iov_list){chain->parts, any_up_to(VIRTQ_CHAIN_MAX), any_up_to(UINT32_MAX)};
    chain->writable = (struct iov_list){chain->parts + chain->readable.count,
                                        any_up_to(VIRTQ_CHAIN_MAX), any_up_to(UINT32_MAX)};
    chain_was_taken = chain_is_held = true;
    return true;
}

void virtq_unpop(struct virtq *queue, uint16_t head)
{
    assert(chain_is_held);
    chain_is_held = false;
}

void virtq_complete(struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    virtq_unpop(queue, head);
}

void virtq_push(struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    virtq_unpop(queue, head);
}

void iov_append(struct iov_list *list, void *base, size_t length)
{
    must_be_writable(list->parts + list->count, sizeof(*list->parts));
    must_be_initialized(base, length);
    list->count += any_up_to(1);
    list->size_bytes += length;
}

void iov_append_range(struct iov_list *list, const struct iov_list *from, uint64_t offset,
                      uint64_t length)
{
    must_be_writable(list->parts + list->count, from->count * sizeof(*list->parts));
    assert(length <= UINT32_MAX);
    list->count += any_up_to(from->count);
    list->size_bytes += any_up_to(length);
}

void iov_skip(struct iov_list *list, uint64_t length)
{
    list->count = any_up_to(list->count);
    list->size_bytes -= min_u64(length, list->size_bytes);
}

void iov_truncate(struct iov_list *list, uint64_t length)
{
    list->count = any_up_to(list->count);
    list->size_bytes = min_u64(length, list->size_bytes);
}

uint8_t *iov_take_last(struct iov_list *list)
{
    if (list->size_bytes == 0)
        return NULL;
    iov_truncate(list, list->size_bytes - 1);
    return &byte_in_guest;
}

size_t iov_zero(const struct iov_list *list, uint64_t offset, size_t length)
{
    return any_up_to(length);
}

size_t iov_write(const struct iov_list *list, uint64_t offset, const void *from, size_t length)
{
    must_be_initialized(from, length);
    return any_up_to(length);
}

/* Only as many bytes are written as are returned, so a short read has a case for each result. */
size_t iov_read(const struct iov_list *list, uint64_t offset, void *to, size_t length)
{
    size_t count = min_u64(length, list->size_bytes - min_u64(offset, list->size_bytes));

    must_be_writable(to, length);
#ifndef READS_ONLY_INTO_INITIALIZED_MEMORY
    /*@ split count; */
#endif
    Frama_C_make_unknown(to, count);
    return count;
}
