/* Unix sockets and the tap. */
#include "base/unix_socket.h"
#include "fuzz/host/fake_internal.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A socket's buffer. */
#define WRITE_MAX_BYTES (256 * KIB)

struct host_fd *host_open_stream(void)
{
    struct host_fd *fd = host_open(HOST_STREAM);

    fd->stream.connected = true;
    fd->stream.room_bytes = host.room_bytes;
    return fd;
}

uint32_t host_stream_events(const struct host_stream *stream)
{
    if (!stream->connected)
        return EPOLLOUT | EPOLLHUP;
    return (stream->send_count > 0 ? EPOLLIN : 0) |
           (stream->input_ended ? EPOLLIN | EPOLLRDHUP : 0) |
           (stream->room_bytes > 0 || stream->output_ended ? EPOLLOUT : 0) |
           (stream->input_ended && stream->output_ended ? EPOLLHUP : 0);
}

static void add_send(struct host_stream *stream, const void *literal, size_t literal_bytes,
                     size_t size_bytes)
{
    struct host_send send = {.literal_bytes = min_u64(literal_bytes, size_bytes), size_bytes};
    struct host_send *last = &stream->sends[stream->send_count ? stream->send_count - 1 : 0];

    if (stream->input_ended || size_bytes == 0)
        return;
    if (literal)
        memcpy(send.literal, literal, send.literal_bytes);
    send.count = 1;
    if (stream->send_count > 0 && memcmp(last, &send, offsetof(struct host_send, count)) == 0)
        last->count++;
    else if (stream->send_count < HOST_SENDS_MAX)
        stream->sends[stream->send_count++] = send;
}

void host_send(struct host_fd *fd, const void *literal, size_t literal_bytes, size_t size_bytes)
{
    if (fd && fd->stream.connected) {
        add_send(&fd->stream, literal, literal_bytes, size_bytes);
        host_notify(fd);
    }
}

void host_make_room(struct host_fd *fd, size_t room_bytes)
{
    if (fd) {
        fd->stream.room_bytes = room_bytes;
        host_notify(fd);
    }
}

void host_shut_down(struct host_fd *fd, int how)
{
    if (fd && fd->stream.connected) {
        fd->stream.input_ended |= how != SHUT_RD;
        fd->stream.output_ended |= how != SHUT_WR;
        host_notify(fd);
    }
}

void host_call(struct host_fd *listener, const void *literal, size_t length, uint8_t filler)
{
    if (listener) {
        listener->stream = (struct host_stream){true, .filler = filler, host.room_bytes};
        add_send(&listener->stream, literal, length, length);
        listener->count++;
        host_notify(listener);
    }
}

/* Moves up to `most_bytes` of the first send. A tap throws away what is left of its frame. */
static size_t take_send(struct host_stream *stream, const struct iovec *parts, size_t offset,
                        size_t most_bytes)
{
    struct host_send *send = &stream->sends[0];
    size_t length = min_u64(most_bytes, send->size_bytes - stream->sent_bytes);
    size_t start = min_u64(stream->sent_bytes, send->literal_bytes);
    size_t literal = min_u64(length, send->literal_bytes - start);

    host_scatter(parts, offset, send->literal + start, 0, literal);
    host_scatter(parts, offset + literal, NULL, stream->filler, length - literal);
    stream->sent_bytes += length;
    if (stream->is_tap || stream->sent_bytes == send->size_bytes) {
        stream->sent_bytes = 0;
        if (--send->count == 0)
            memmove(send, send + 1, --stream->send_count * sizeof(*send));
    }
    return length;
}

/* How much of `length` the call may move, or -1. After a planned EAGAIN, a new edge follows. */
static ssize_t allowance(struct host_fd *fd, enum host_call call, size_t length)
{
    int fate = fd->stream.is_tap ? host_fate(call, EAGAIN, EINVAL, EIO, ENOBUFS)
                                 : host_fate(call, HOST_SHORT, EAGAIN, EINTR, ECONNRESET);

    if (fate == 0)
        return (ssize_t)length;
    host_notify(fd);
    return fate == HOST_SHORT ? (ssize_t)min_u64(length, 1 + host.plans[call].short_bytes) : -1;
}

WRAP(ssize_t, readv, int number, const struct iovec *parts, int count)
{
    struct host_fd *fd = host_find(number);
    size_t done = 0;

    if (!fd || !fd->stream.connected)
        return host_fail(EINVAL);

    struct host_stream *stream = &fd->stream;
    ssize_t most_bytes = allowance(fd, HOST_READ, host_parts_bytes(parts, count));
    if (most_bytes <= 0)
        return most_bytes;
    while (done < (size_t)most_bytes && stream->send_count > 0 && !(stream->is_tap && done > 0))
        done += take_send(stream, parts, done, most_bytes - done);
    return done > 0 || stream->input_ended ? (ssize_t)done : host_fail(EAGAIN);
}

WRAP(ssize_t, writev, int number, const struct iovec *parts, int count)
{
    struct host_fd *fd = host_find(number);

    if (!fd || !fd->stream.connected)
        return host_fail(ENOTCONN);

    struct host_stream *stream = &fd->stream;
    ssize_t length = allowance(fd, HOST_WRITE, host_parts_bytes(parts, count));
    if (length <= 0)
        return length;
    if (stream->output_ended || stream->room_bytes == 0)
        return host_fail(stream->output_ended ? EPIPE : EAGAIN);
    if (!stream->is_tap)
        length = (ssize_t)min_u64(length, min_u64(stream->room_bytes, WRITE_MAX_BYTES));
    stream->room_bytes -= min_u64(length, stream->room_bytes);

    const uint8_t *data = host_gather(parts, length);
    if (host.receiving)
        host.receiving(stream, data, length);
    return length;
}

WRAP(ssize_t, write, int number, const void *data, size_t length)
{
    return host_find(number) ? __wrap_writev(number, &(struct iovec){(void *)data, length}, 1)
                             : __real_write(number, data, length);
}

WRAP(int, shutdown, int number, int how)
{
    host_shut_down(host_find(number), how == SHUT_RDWR ? how : SHUT_RD + SHUT_WR - how);
    return 0;
}

WRAP(int, socket, int domain, int type, int protocol)
{
    (void)type, (void)protocol;
    require(domain == AF_UNIX, "a socket is not a Unix one");
    return host_fate(HOST_CONNECT, EMFILE) ? -1 : host_open(HOST_STREAM)->number;
}

WRAP(int, connect, int number, const struct sockaddr *address, socklen_t length)
{
    struct host_fd *fd = host_find(number);
    const char *path = ((const struct sockaddr_un *)address)->sun_path;

    (void)length;
    if (host_fate(HOST_CONNECT, EAGAIN, ECONNREFUSED))
        return -1;
    int error = host.connecting ? host.connecting(&fd->stream, path) : 0;
    if (error != 0)
        return host_fail(error);
    fd->stream.connected = true;
    host_make_room(fd, host.room_bytes);
    return 0;
}

WRAP(int, accept4, int number, struct sockaddr *address, socklen_t *length, int flags)
{
    struct host_fd *listener = host_find(number);

    (void)address, (void)length, (void)flags;
    if (host_fate(HOST_CONNECT, EMFILE))
        return -1;
    if (listener->count == 0)
        return host_fail(EAGAIN);
    listener->count--;

    struct host_fd *fd = host_open(HOST_STREAM);
    fd->stream = listener->stream;
    return fd->number;
}

WRAP(int, unix_listen, const char *path, struct error *err)
{
    int number = host_try_open(HOST_LISTENER);

    return number < 0 ? error_host(err, "cannot listen on %s", path) : number;
}

static int tap_ioctl(struct host_fd *fd, unsigned long request, void *argument)
{
    (void)fd;
    if (request == TUNGETIFF)
        ((struct ifreq *)argument)->ifr_flags = IFF_TAP | (host.tap_has_header ? IFF_VNET_HDR : 0);
    return host_set_up_fails() ? -1 : 0;
}

int host_open_tap(void)
{
    struct host_fd *fd = host_open_stream();

    fd->stream.is_tap = true;
    fd->ioctl = tap_ioctl;
    return fd->number;
}
