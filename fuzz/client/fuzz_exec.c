/*
 * What a guest sends during a command, as frames. The first byte sets the sizes of the reads and
 * writes, and what the host is doing.
 */
#include "base/wrap.h"
#include "fuzz/common/input.h"
#include "fuzz/common/records.h"
#include "host/lib/exchange.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>

const struct record_format record_format = {
    1, sizeof(struct frame_header), offsetof(struct frame_header, length), sizeof(uint32_t)};

static struct {
    const char *greeting;
    size_t step_bytes;
    unsigned calls;
    bool stalls;
    char peeked; /* The byte that a peek has seen, and that the next read gets; or 0. */
} peer;

WRAP(ssize_t, recv, int fd, void *buffer, size_t length, int flags)
{
    size_t left_bytes;

    (void)fd;
    if (peer.peeked) {
        *(char *)buffer = peer.peeked;
        peer.peeked = 0;
        return 1;
    }
    errno = EAGAIN;
    if (++peer.calls % 3 == 0)
        return -1;
    if (flags & MSG_PEEK) {
        peer.peeked = (char)(*peer.greeting ? *peer.greeting++ : input_byte());
        *(char *)buffer = peer.peeked;
        return peer.peeked != 0;
    }
    input_rest(&left_bytes);
    length = min_u64(min_u64(length, peer.step_bytes), left_bytes);
    input_bytes(buffer, length);
    return (ssize_t)length;
}

WRAP(ssize_t, send, int fd, const void *buffer, size_t length, int flags)
{
    (void)fd, (void)buffer, (void)flags;
    errno = peer.calls % 16 == 15 ? EPIPE : EAGAIN;
    return peer.stalls && ++peer.calls % 4 != 0 ? -1
                                                : (ssize_t)min_u64(length, 4 * peer.step_bytes);
}

static void check_status(const struct thimble_status *status)
{
    assert(status->code >= 0 && status->code <= 255);
    for (const char *text = status->message; *text; text++)
        assert((unsigned char)*text >= ' ');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static struct exchange exchange;
    int event = THIMBLE_EVENT_NONE;
    size_t delivered = 0;
    struct error err;

    input_start(data, size_bytes);
    unsigned flags = input_byte();
    size_t step = BIT(flags & 15);
    AUTO_FREE char *buffer = calloc(1, step);
    exchange_init(&exchange, -1);
    exchange.greeting.due = flags & 16;
    exchange.detached = flags & 32;
    peer = (typeof(peer)){exchange.greeting.due && step > 1 ? "OK 1\n" : "", step,
                          .stalls = flags & 128};

    while (event >= 0 && event != THIMBLE_EVENT_EXIT) {
        size_t length = 0;

        if (event == THIMBLE_EVENT_NONE && (flags & 64))
            exchange_write(&exchange, buffer, step);
        event = exchange_step(&exchange, buffer, step, &length, &err);
        delivered += length;
        assert(delivered <= size_bytes && exchange.credit <= STDIN_WINDOW_BYTES);
        assert(exchange.outgoing.length <= WIRE_FRAME_BYTES);
    }
    if (event == THIMBLE_EVENT_EXIT)
        check_status(&exchange.status);
    wire_buffer_free(&exchange.outgoing);
    return 0;
}
