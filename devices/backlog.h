/* A ring of bytes that wait for a slow side, in memory that the owner provides. One thread. */
#pragma once

#include "virtio/backend.h"

struct backlog {
    uint8_t *data;
    uint32_t size_bytes, start, used_bytes;
};

static inline uint32_t backlog_room(const struct backlog *backlog)
{
    return backlog->size_bytes - backlog->used_bytes;
}

/* The bytes that wait, oldest first. */
struct iov_list backlog_content(const struct backlog *backlog, struct iovec parts[2]);
/* Adds what there is room for, and returns how much that was. */
size_t backlog_add(struct backlog *backlog, const struct iov_list *bytes);
void backlog_drop(struct backlog *backlog, uint64_t length);

/*
 * One read or write on a non-blocking stream, unless `watch` is known not to be ready. These return
 * the bytes moved, which may be 0, or -1 once the stream has ended or failed.
 */
ssize_t stream_read(struct virtio_watch *watch, const struct iov_list *room);
ssize_t stream_write(struct virtio_watch *watch, const struct iov_list *bytes);
ssize_t backlog_receive(struct backlog *backlog, struct virtio_watch *watch);
ssize_t backlog_send(struct backlog *backlog, struct virtio_watch *watch);

/*
 * Writes `bytes` without a copy if nothing waits before them, and keeps what is left, for which
 * the caller has seen to room. Changes `bytes`, and returns as above.
 */
ssize_t backlog_send_or_add(struct backlog *backlog, struct virtio_watch *watch,
                            struct iov_list *bytes);
