/* The comments that start with @ are for the proofs; proofs/ has what they name. */
#include "virtio/iov.h"

#include "base/observe.h"

enum iov_action {
    IOV_READ,
    IOV_WRITE,
    IOV_ZERO
};

void iov_append(struct iov_list *list, void *base, size_t length)
{
    if (length == 0)
        return;

    struct iovec *part = &list->parts[list->count++];
    part->iov_base = base;
    part->iov_len = length;
    list->size_bytes += length;
}

void iov_append_range(struct iov_list *list, const struct iov_list *from, uint64_t offset,
                      uint64_t length)
{
    const struct iov_list source = *from;

    /*@ APPENDING_LOOP */
    for (unsigned i = 0; i < source.count && length > 0; i++) {
        struct iovec part = source.parts[i];
        size_t skipped = min_u64(offset, part.iov_len);
        size_t taken = min_u64(length, part.iov_len - skipped);

        iov_append(list, (uint8_t *)part.iov_base + skipped, taken);
        offset -= skipped;
        length -= taken;
    }
}

void iov_skip(struct iov_list *list, uint64_t length)
{
    struct iovec *parts = list->parts;
    uint64_t left = length;
    unsigned i = 0;

    if (length >= list->size_bytes) {
        list->size_bytes = list->count = 0;
        return;
    }
    /*@ SKIPPING_LOOP */
    for (; left >= parts[i].iov_len; i++)
        left -= parts[i].iov_len;
    parts[i].iov_base = (uint8_t *)parts[i].iov_base + left;
    parts[i].iov_len -= left;
    list->parts = parts + i;
    list->count -= i;
    list->size_bytes -= length;
}

void iov_truncate(struct iov_list *list, uint64_t length)
{
    struct iovec *parts = list->parts;
    uint64_t left = length;
    unsigned i = 0;

    if (length >= list->size_bytes)
        return;
    /*@ SKIPPING_LOOP */
    for (; left >= parts[i].iov_len; i++)
        left -= parts[i].iov_len;
    list->size_bytes = length;
    list->count = i + (left > 0);
    if (left > 0)
        parts[i].iov_len = left;
}

uint8_t *iov_take_last(struct iov_list *list)
{
    if (list->count == 0)
        return NULL;

    const struct iovec *last = &list->parts[list->count - 1];
    uint8_t *byte = (uint8_t *)last->iov_base + last->iov_len - 1;
    iov_truncate(list, list->size_bytes - 1);
    return byte;
}

/* Always inlined, so that each action has a loop of its own. */
__attribute__((always_inline)) static inline size_t visit(const struct iov_list *list,
                                                          uint64_t offset, uint8_t *bytes,
                                                          size_t length, enum iov_action action)
{
    size_t done = 0;

    /*@ VISITING_LOOP */
    for (unsigned i = 0; i < list->count && done < length; i++) {
        size_t skipped = min_u64(offset, list->parts[i].iov_len);
        size_t taken = min_u64(length - done, list->parts[i].iov_len - skipped);
        uint8_t *piece = (uint8_t *)list->parts[i].iov_base + skipped;

        offset -= skipped;
        if (taken == 0)
            continue;
        if (action == IOV_READ)
            observed_copy(bytes + done, piece, taken);
        else if (action == IOV_WRITE)
            observed_copy(piece, bytes + done, taken);
        else
            observed_zero(piece, taken);
        done += taken;
    }
    return done;
}

size_t iov_read(const struct iov_list *list, uint64_t offset, void *to, size_t length)
{
    return visit(list, offset, to, length, IOV_READ);
}

size_t iov_write(const struct iov_list *list, uint64_t offset, const void *from, size_t length)
{
    return visit(list, offset, (void *)from, length, IOV_WRITE);
}

size_t iov_zero(const struct iov_list *list, uint64_t offset, size_t length)
{
    return visit(list, offset, NULL, length, IOV_ZERO);
}

size_t iov_copy(const struct iov_list *to, uint64_t offset, const struct iov_list *from)
{
    size_t done = 0;

    /*@ COPYING_LOOP */
    for (unsigned i = 0; i < from->count; i++)
        done += iov_write(to, offset + done, from->parts[i].iov_base, from->parts[i].iov_len);
    return done;
}
