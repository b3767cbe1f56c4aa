/*
 * Seeded streams. Each 8-byte word follows from the seed and its position, so the receiver checks
 * every byte, and notices any that is lost, repeated or moved.
 */
#include "tests/system/guest/probe.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK_BYTES     (128 << 10)
#define CONNECTIONS_MAX 4096

static const struct mode {
    const char *name;
    bool sends, receives;
    bool waits;  /* Sends only after the other side's end of stream. */
    bool leaves; /* Does not wait for that end, once it has all the bytes. */
    bool holds;  /* Does not end its own stream before the other side has left. */
} modes[] = {
    {"send", true, false, false},       {"receive", false, true, false},
    {"take", false, true, false, true}, {"exchange", true, true, false},
    {"answer", true, true, true},       {"give", true, .holds = true},
};

struct traffic_stream {
    uint64_t seed, offset, size_bytes;
    bool open;
};

struct traffic_connection {
    int fd;
    bool is_socket, has_end; /* A file or a disk may be longer than the stream in it. */
    bool holds;
    struct traffic_stream out, in;
};

/* Aligned for O_DIRECT. */
static _Alignas(4096) uint64_t generated[CHUNK_BYTES / 8 + 1];
static _Alignas(4096) uint8_t received[CHUNK_BYTES];

static const void *generate(const struct traffic_stream *stream, size_t length)
{
    size_t skipped = stream->offset % 8;
    for (size_t i = 0; i * 8 < skipped + length; i++) {
        uint64_t word = ((stream->seed << 40) + stream->offset / 8 + i) * 0x9e3779b97f4a7c15;
        generated[i] = word ^ (word >> 29);
    }
    return (const uint8_t *)generated + skipped;
}

static void send_some(struct traffic_connection *connection)
{
    struct traffic_stream *out = &connection->out;
    size_t length = MIN(CHUNK_BYTES, out->size_bytes - out->offset);
    ssize_t count = write(connection->fd, generate(out, length), length);
    if (count < 0 && errno != EAGAIN)
        err(1, "write at byte %" PRIu64, out->offset);
    out->offset += (uint64_t)MAX(count, 0);
    if (out->offset < out->size_bytes)
        return;
    out->open = false;
    if (connection->holds)
        connection->in = (struct traffic_stream){.open = true};
    else if (connection->is_socket)
        shutdown(connection->fd, SHUT_WR);
    else if (!connection->has_end && fsync(connection->fd) < 0 && errno != EINVAL)
        err(1, "fsync");
}

static void receive_some(struct traffic_connection *connection)
{
    struct traffic_stream *in = &connection->in;
    uint64_t left = in->size_bytes - in->offset;
    ssize_t count =
        read(connection->fd, received, connection->has_end ? CHUNK_BYTES : MIN(CHUNK_BYTES, left));
    if (count < 0 && errno == EAGAIN)
        return;
    if (count < 0)
        err(1, "read at byte %" PRIu64, in->offset);
    if (count == 0 && left > 0)
        errx(1, "the stream ends at byte %" PRIu64 " of %" PRIu64, in->offset, in->size_bytes);
    if ((uint64_t)count > left)
        errx(1, "the stream is longer than %" PRIu64 " bytes", in->size_bytes);
    if (memcmp(received, generate(in, (size_t)count), (size_t)count) != 0)
        errx(1, "wrong data in the %zd bytes from byte %" PRIu64, count, in->offset);
    in->offset += (uint64_t)count;
    in->open = connection->has_end ? count > 0 : in->offset < in->size_bytes;
}

static struct traffic_connection open_connection(const struct endpoint *endpoint,
                                                 const struct mode *mode,
                                                 struct traffic_stream stream)
{
    struct traffic_connection connection = {
        .fd = endpoint_open(endpoint), .holds = mode->holds, .out = stream, .in = stream};
    struct stat status;
    if (fstat(connection.fd, &status) < 0)
        err(1, "fstat");
    connection.is_socket = S_ISSOCK(status.st_mode);
    connection.has_end = !mode->leaves && (connection.is_socket || S_ISFIFO(status.st_mode));
    if (connection.is_socket)
        fcntl(connection.fd, F_SETFL, O_NONBLOCK);
    connection.out.open = mode->sends;
    connection.in.open = mode->receives;
    /* The two directions differ, so that a stream that is reflected does not pass. */
    if (mode->sends && mode->receives)
        (endpoint->listener < 0 ? &connection.in : &connection.out)->seed ^= 1 << 20;
    return connection;
}

static short wanted_events(const struct traffic_connection *connection, const struct mode *mode)
{
    bool may_send = connection->out.open && !(mode->waits && connection->in.open);
    return (short)((connection->in.open ? POLLIN : 0) | (may_send ? POLLOUT : 0));
}

/* One round over the connections. Returns false once they are all done. */
static bool transfer(struct traffic_connection *connections, size_t count, const struct mode *mode)
{
    static struct pollfd waits[CONNECTIONS_MAX];
    bool busy = false;
    for (size_t i = 0; i < count; i++) {
        short events = wanted_events(&connections[i], mode);
        waits[i] = (struct pollfd){.fd = events ? connections[i].fd : -1, .events = events};
        busy |= events != 0;
    }
    if (busy && poll(waits, count, -1) < 0)
        err(1, "poll");
    for (size_t i = 0; i < count; i++) {
        if ((waits[i].events & POLLIN) && (waits[i].revents & ~POLLOUT))
            receive_some(&connections[i]);
        if ((waits[i].events & POLLOUT) && (waits[i].revents & ~POLLIN))
            send_some(&connections[i]);
    }
    return busy;
}

static void run_mode(const struct mode *mode, char **arguments)
{
    static struct traffic_connection connections[CONNECTIONS_MAX];
    struct traffic_stream stream = {parse_number(arguments[1]), 0, parse_number(arguments[2]),
                                    false};
    size_t count = arguments[3] ? parse_number(arguments[3]) : 1;
    if (count > CONNECTIONS_MAX)
        errx(2, "at most %d connections", CONNECTIONS_MAX);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){CONNECTIONS_MAX, CONNECTIONS_MAX});
    signal(SIGPIPE, SIG_IGN);

    /* All are open at once before the first byte moves. */
    struct endpoint endpoint = endpoint_parse(arguments[0], mode->sends);
    for (size_t i = 0; i < count; i++)
        connections[i] = open_connection(&endpoint, mode, stream);
    while (transfer(connections, count, mode))
        continue;
}

bool traffic_run(const char *mode, char **arguments)
{
    for (size_t i = 0; i < sizeof modes / sizeof modes[0]; i++) {
        if (strcmp(mode, modes[i].name) == 0) {
            run_mode(&modes[i], arguments);
            return true;
        }
    }
    return false;
}

static void echo_connection(int fd)
{
    for (ssize_t count; (count = read(fd, received, sizeof received)) > 0;)
        if (write(fd, received, (size_t)count) != count)
            err(1, "write");
}

void traffic_echo(const char *endpoint_text)
{
    struct endpoint endpoint = endpoint_parse(endpoint_text, true);
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int fd = endpoint_open(&endpoint);
        if (fork() == 0) {
            echo_connection(fd);
            exit(0);
        }
        close(fd);
    }
}
