/*
 * A connection to the host that carries frames and never blocks. When it breaks it closes itself,
 * and from then on it receives nothing and drops what is sent.
 */
#pragma once

#include "guest/init/send_queue.h"
#include "protocol/wire.h"

struct channel {
    int fd;
    bool was_restored; /* It broke because the guest was restored, not because the host left. */
    char *input;
    size_t input_length;
    size_t input_capacity;
    struct send_queue output;
};

static inline bool channel_is_open(const struct channel *channel)
{
    return channel->fd >= 0;
}

/* Whether a whole frame has come; it lasts until the next call. Never reads past its end. */
bool channel_receive(struct channel *channel, struct frame *frame);

void channel_send_bytes(struct channel *channel, const void *bytes, size_t length);
/* Sends `frames` and frees them. */
void channel_send(struct channel *channel, struct wire_buffer *frames);
void channel_send_empty(struct channel *channel, enum frame_type type);
void channel_send_number(struct channel *channel, enum frame_type type, const char *key,
                         uint64_t value);
void channel_flush(struct channel *channel);

/* Moves the channel to a new owner, and leaves it closed for the old one. */
struct channel channel_take(struct channel *channel);
void channel_close(struct channel *channel);

/* Takes the channel, and closes it once the host has had all that was sent. */
void channel_finish(struct channel *channel);
/* The same, after an ERROR. A `status` of 0 is left out. */
void channel_fail(struct channel *channel, const struct error *err, unsigned status);
