/*
 * A run of bytes scattered over checked buffers. Any thread. No function goes past the end of a
 * list: each does what fits, and those that copy return how much that was.
 */
#pragma once

#include "base/util.h"

#include <sys/uio.h>

struct iov_list {
    struct iovec *parts;
    unsigned count;
    uint64_t size_bytes; /* The sum of the parts. */
};

/* Adds a part unless it is empty. The caller has made room for it. */
void iov_append(struct iov_list *list, void *base, size_t length);
/* Adds a range of `from`, which takes at most from->count parts. */
void iov_append_range(struct iov_list *list, const struct iov_list *from, uint64_t offset,
                      uint64_t length);

/* These three change the parts themselves. */
void iov_skip(struct iov_list *list, uint64_t length);
void iov_truncate(struct iov_list *list, uint64_t length);
/* Cuts off the last byte, and returns where it lies. NULL if the list is empty. */
uint8_t *iov_take_last(struct iov_list *list);

size_t iov_read(const struct iov_list *list, uint64_t offset, void *to, size_t length);
size_t iov_write(const struct iov_list *list, uint64_t offset, const void *from, size_t length);
size_t iov_zero(const struct iov_list *list, uint64_t offset, size_t length);
size_t iov_copy(const struct iov_list *to, uint64_t offset, const struct iov_list *from);
