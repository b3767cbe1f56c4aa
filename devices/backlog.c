#include "devices/backlog.h"

#include <assert.h>

static struct iov_list ring_range(const struct backlog *backlog, uint32_t offset, uint32_t length,
                                  struct iovec parts[2])
{
    struct iov_list list = {.parts = parts};
    uint32_t start = (backlog->start + offset) % backlog->size_bytes;
    size_t before_wrap = min_u64(length, backlog->size_bytes - start);

    iov_append(&list, backlog->data + start, before_wrap);
    iov_append(&list, backlog->data, length - before_wrap);
    return list;
}

struct iov_list backlog_content(const struct backlog *backlog, struct iovec parts[2])
{
    return ring_range(backlog, 0, backlog->used_bytes, parts);
}

size_t backlog_add(struct backlog *backlog, const struct iov_list *bytes)
{
    struct iovec parts[2];
    struct iov_list room = ring_range(backlog, backlog->used_bytes, backlog_room(backlog), parts);
    size_t added = iov_copy(&room, 0, bytes);

    backlog->used_bytes += added;
    return added;
}

void backlog_drop(struct backlog *backlog, uint64_t length)
{
    assert(length <= backlog->used_bytes);
    backlog->used_bytes -= length;
    /* An empty ring starts over, so that light use touches only its first page. */
    backlog->start = backlog->used_bytes ? (backlog->start + length) % backlog->size_bytes : 0;
}

/* What a read or a write that failed means for its caller. */
static ssize_t stream_failure(struct virtio_watch *watch, uint32_t event)
{
    if (errno != EAGAIN)
        return -1;
    watch->ready &= ~event;
    return 0;
}

ssize_t stream_read(struct virtio_watch *watch, const struct iov_list *room)
{
    if (!(watch->ready & EPOLLIN) || room->size_bytes == 0)
        return 0;

    ssize_t count = TEMP_FAILURE_RETRY(readv(watch->fd, room->parts, (int)room->count));
    if (count < 0)
        return stream_failure(watch, EPOLLIN);
    return count > 0 ? count : -1;
}

ssize_t stream_write(struct virtio_watch *watch, const struct iov_list *bytes)
{
    if (!(watch->ready & EPOLLOUT) || bytes->size_bytes == 0)
        return 0;

    ssize_t count = TEMP_FAILURE_RETRY(writev(watch->fd, bytes->parts, (int)bytes->count));
    return count < 0 ? stream_failure(watch, EPOLLOUT) : count;
}

ssize_t backlog_receive(struct backlog *backlog, struct virtio_watch *watch)
{
    struct iovec parts[2];
    struct iov_list room = ring_range(backlog, backlog->used_bytes, backlog_room(backlog), parts);
    ssize_t count = stream_read(watch, &room);

    if (count > 0)
        backlog->used_bytes += count;
    return count;
}

ssize_t backlog_send(struct backlog *backlog, struct virtio_watch *watch)
{
    struct iovec parts[2];
    struct iov_list content = backlog_content(backlog, parts);
    ssize_t count = stream_write(watch, &content);

    if (count > 0)
        backlog_drop(backlog, count);
    return count;
}

ssize_t backlog_send_or_add(struct backlog *backlog, struct virtio_watch *watch,
                            struct iov_list *bytes)
{
    ssize_t count = backlog->used_bytes == 0 ? stream_write(watch, bytes) : 0;

    if (count >= 0) {
        iov_skip(bytes, count);
        assert(bytes->size_bytes <= backlog_room(backlog));
        backlog_add(backlog, bytes);
    }
    return count;
}
