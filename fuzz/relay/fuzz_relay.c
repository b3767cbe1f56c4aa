/*
 * A forwarded connection whose guest's side sends anything, in pieces as long as the first byte
 * says. The host gets what follows a greeting and init's OK and nothing else, and the relay ends
 * it.
 */
#include "base/io.h"
#include "fuzz/common/oracle.h"
#include "host/common/greeting.h"
#include "host/relay/splice.h"

#include <signal.h>
#include <sys/socket.h>

#define INPUT_MAX_BYTES  (48 * KIB)
#define ANSWER_MAX_BYTES (16 * KIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How many of the bytes are not for the host. */
static size_t preamble_bytes(const uint8_t *data, size_t size)
{
    const uint8_t *line_end = memchr(data, '\n', min_u64(size, sizeof((struct greeting){0}.line)));
    struct error ignored;
    struct frame frame;

    if (!line_end || size < strlen("OK ") || memcmp(data, "OK ", strlen("OK ")) != 0)
        return size;
    size_t line_bytes = (size_t)(line_end + 1 - data);
    AUTO_FREE char *rest = calloc(1, size);
    require(rest, "memory ran out");
    memcpy(rest, line_end + 1, size - line_bytes);
    ssize_t answer_bytes = wire_parse(rest, size - line_bytes, ANSWER_MAX_BYTES, &frame, &ignored);
    if (answer_bytes < 0 || (size_t)answer_bytes > size - line_bytes || frame.type != FRAME_OK)
        return size;
    return line_bytes + (size_t)answer_bytes;
}

static size_t settle(struct reactor *reactor, int host_fd, char *received, size_t length)
{
    while (reactor_turn(reactor, 0)) {
        ssize_t got = read(host_fd, received + length, INPUT_MAX_BYTES - length);

        length += got > 0 ? (size_t)got : 0;
    }
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char received[INPUT_MAX_BYTES];
    static struct reactor reactor = {.epoll_fd = -1};
    struct splices splices = {&reactor};
    int host[2], guest[2];
    size_t length = 0;
    struct error err;

    if (size < 2 || size > INPUT_MAX_BYTES)
        return -1;
    size_t piece_bytes = (size_t)data[0] * data[0] + 1;
    data++, size--;
    signal(SIGPIPE, SIG_IGN);
    require((reactor.epoll_fd >= 0 || reactor_open(&reactor, &err) == 0) &&
                socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, host) == 0 &&
                socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, guest) == 0,
            "there are no sockets");
    splice_start(&splices, host[1], guest[1], true);
    for (size_t sent = 0; sent < size && splices.counts.finished == 0; sent += piece_bytes) {
        write_full(guest[0], data + sent, min_u64(piece_bytes, size - sent));
        length = settle(&reactor, host[0], received, length);
    }
    shutdown(guest[0], SHUT_WR);
    shutdown(host[0], SHUT_WR);
    length = settle(&reactor, host[0], received, length);

    size_t skipped = preamble_bytes(data, size);
    require(splices.counts.finished == 1 && splices.counts.left_by_host == 0,
            "a connection outlives both of its ends");
    require(length == size - skipped && memcmp(received, data + skipped, length) == 0,
            "the host got other bytes than the guest's own");
    close(host[0]);
    close(guest[0]);
    return 0;
}
