#include "guest/init/send_queue.h"

#include <string.h>

static ssize_t write_some(int fd, const void *bytes, size_t length)
{
    ssize_t written = length > 0 ? write(fd, bytes, length) : 0;

    return written < 0 && errno == EAGAIN ? 0 : written;
}

static int keep(struct send_queue *backlog, const char *bytes, size_t length)
{
    size_t needed = backlog->length + length;

    if (backlog->start > 0 && backlog->start + needed > backlog->capacity) {
        memmove(backlog->data, backlog->data + backlog->start, backlog->length);
        backlog->start = 0;
    }
    if (needed > backlog->capacity) {
        /* With room to spare, the move above is rare. */
        char *data = realloc(backlog->data, 2 * needed);

        if (!data)
            return -1;
        backlog->data = data;
        backlog->capacity = 2 * needed;
    }
    memcpy(backlog->data + backlog->start + backlog->length, bytes, length);
    backlog->length = needed;
    return 0;
}

int backlog_write(struct send_queue *backlog, int fd, const void *bytes, size_t length)
{
    ssize_t written = backlog->length == 0 ? write_some(fd, bytes, length) : 0;

    if (written < 0)
        return -1;
    if ((size_t)written == length)
        return 0;
    return keep(backlog, (const char *)bytes + written, length - (size_t)written);
}

int backlog_flush(struct send_queue *backlog, int fd)
{
    if (backlog->length == 0)
        return 0;
    ssize_t written = write_some(fd, backlog->data + backlog->start, backlog->length);
    if (written < 0)
        return -1;
    backlog->length -= (size_t)written;
    backlog->start = backlog->length > 0 ? backlog->start + (size_t)written : 0;
    return 0;
}

void backlog_free(struct send_queue *backlog)
{
    free(backlog->data);
    *backlog = (struct send_queue){0};
}
