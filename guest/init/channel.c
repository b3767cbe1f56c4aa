#include "guest/init/channel.h"

#include "guest/init/init_loop.h"

#include <sys/socket.h>

#define INPUT_MIN_BYTES 1024
#define DISCARD_BYTES   4096

struct farewell {
    struct task task;
    struct channel channel;
};

/* Linux gives a vsock socket ECONNRESET only for the transport reset that follows a restore. */
static void channel_break(struct channel *channel)
{
    int failure = errno;
    int pending = 0;
    socklen_t size = sizeof(pending);

    getsockopt(channel->fd, SOL_SOCKET, SO_ERROR, &pending, &size);
    channel->was_restored = failure == ECONNRESET || pending == ECONNRESET;
    close_fd(&channel->fd);
    backlog_free(&channel->output);
}

static bool reserve_input(struct channel *channel, size_t size)
{
    if (size <= channel->input_capacity)
        return true;
    size = max_u64(size, INPUT_MIN_BYTES);
    char *input = realloc(channel->input, size);
    if (!input)
        return false;
    channel->input = input;
    channel->input_capacity = size;
    return true;
}

bool channel_receive(struct channel *channel, struct frame *frame)
{
    struct error err;

    while (channel_is_open(channel)) {
        ssize_t size =
            wire_parse(channel->input, channel->input_length, FRAME_REQUEST_MAX_BYTES, frame, &err);

        if (size < 0) {
            channel_fail(channel, &err, 0);
            break;
        }
        if ((size_t)size == channel->input_length) {
            channel->input_length = 0;
            return true;
        }
        errno = 0;
        ssize_t got = reserve_input(channel, (size_t)size)
                          ? read(channel->fd, channel->input + channel->input_length,
                                 (size_t)size - channel->input_length)
                          : -1;
        if (got > 0)
            channel->input_length += (size_t)got;
        else if (errno == EAGAIN)
            break;
        else
            channel_break(channel);
    }
    return false;
}

void channel_send_bytes(struct channel *channel, const void *bytes, size_t length)
{
    if (channel_is_open(channel) && backlog_write(&channel->output, channel->fd, bytes, length) < 0)
        channel_break(channel);
}

void channel_send(struct channel *channel, struct wire_buffer *frames)
{
    if (frames->failed)
        channel_break(channel);
    channel_send_bytes(channel, frames->data, frames->length);
    wire_buffer_free(frames);
}

void channel_send_empty(struct channel *channel, enum frame_type type)
{
    struct frame_header header = wire_header(type, 0);

    channel_send_bytes(channel, &header, sizeof(header));
}

void channel_send_number(struct channel *channel, enum frame_type type, const char *key,
                         uint64_t value)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, type);
    wire_add_number(&frames, key, value);
    channel_send(channel, &frames);
}

void channel_flush(struct channel *channel)
{
    if (channel_is_open(channel) && backlog_flush(&channel->output, channel->fd) < 0)
        channel_break(channel);
}

struct channel channel_take(struct channel *channel)
{
    struct channel taken = *channel;

    *channel = (struct channel){.fd = -1};
    return taken;
}

void channel_close(struct channel *channel)
{
    close_fd(&channel->fd);
    backlog_free(&channel->output);
    free(channel->input);
    *channel = (struct channel){.fd = -1};
}

/* To close with input unread would reset the connection, and the host could lose our last words. */
static void run_farewell(struct task *task)
{
    struct channel *channel = &CONTAINER_OF(task, struct farewell, task)->channel;
    char discarded[DISCARD_BYTES];

    channel_flush(channel);
    if (task_is_ready(task, 0)) {
        ssize_t got = read(channel->fd, discarded, sizeof(discarded));

        if (got == 0 || (got < 0 && errno != EAGAIN))
            channel_close(channel);
    }
    if (!channel_is_open(channel)) {
        channel_close(channel);
        task->is_finished = true;
        return;
    }
    if (channel->output.length == 0)
        shutdown(channel->fd, SHUT_WR);
    task_watch(task, 0, channel->fd, POLLIN | (channel->output.length > 0 ? POLLOUT : 0));
}

void channel_finish(struct channel *channel)
{
    struct farewell *farewell = task_create(sizeof(*farewell), run_farewell);

    if (farewell)
        farewell->channel = channel_take(channel);
    else
        channel_close(channel);
}

void channel_fail(struct channel *channel, const struct error *err, unsigned status)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, FRAME_ERROR);
    wire_add_text(&frames, "message", err->message);
    if (status != 0)
        wire_add_number(&frames, "status", status);
    channel_send(channel, &frames);
    channel_finish(channel);
}
