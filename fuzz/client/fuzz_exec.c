/* What a guest sends during a command. The first byte sets the sizes of the reads and writes. */
#include "client/lib/exchange.h"

#include <assert.h>
#include <sys/socket.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_status(const struct thimble_status *status)
{
    assert(status->code >= 0 && status->code <= 255);
    for (const char *text = status->message; *text; text++)
        assert((unsigned char)*text >= ' ');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct exchange exchange;
    int pair[2], event = THIMBLE_EVENT_NONE;
    size_t position = 1, delivered = 0;
    struct error err;

    if (size == 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
        return 0;
    size_t step = (size_t)1 << (data[0] & 15);
    AUTO_FREE char *buffer = calloc(1, step);
    exchange_init(&exchange, pair[0]);
    exchange.greeting = data[0] & 16;
    exchange.detached = data[0] & 32;

    while (event >= 0 && event != THIMBLE_EVENT_EXIT) {
        size_t length = 0;

        if (event == THIMBLE_EVENT_NONE) {
            ssize_t sent =
                send(pair[1], data + position, min_u64(step, size - position), MSG_NOSIGNAL);

            position += sent > 0 ? (size_t)sent : 0;
            if (position == size)
                shutdown(pair[1], SHUT_WR);
            if (data[0] & 64)
                exchange_write(&exchange, buffer, step);
        }
        event = exchange_step(&exchange, buffer, step, &length, &err);
        delivered += length;
        assert(delivered < size && exchange.credit <= STDIN_WINDOW_BYTES);
        assert(exchange.outgoing.length <= WIRE_FRAME_BYTES);
    }
    if (event == THIMBLE_EVENT_EXIT)
        check_status(&exchange.status);
    wire_buffer_free(&exchange.outgoing);
    close(pair[0]);
    close(pair[1]);
    return 0;
}
