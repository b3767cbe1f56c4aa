/* The host's end of each connection: a Unix socket, and the handshake on it. */
#include "devices/vsock/vsock_internal.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

/* The host's ports lie from here to twice this. */
#define FIRST_HOST_PORT (UINT32_C(1) << 30)
/* Nothing tells when a listener's queue has room again. */
#define REDIAL_NS (10 * NS_PER_MS)

static void give_up(struct vsock *vsock, struct connection *connection)
{
    virtio_count(&vsock->device.counters.errors, 1);
    connection_reset(vsock, connection);
}

void vsock_accept(struct vsock *vsock)
{
    for (unsigned turn = 0; vsock->listener.ready & EPOLLIN; turn++) {
        if (turn == VIRTIO_TURN_BUDGET) {
            virtio_work_again(&vsock->device);
            return;
        }

        int fd = accept4(vsock->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            vsock->out_of_descriptors = errno != EAGAIN;
            vsock->listener.ready = 0;
        } else if (!connection_create(vsock, fd, CONNECTION_GREETING)) {
            virtio_count(&vsock->device.counters.errors, 1);
        }
    }
}

/* "CONNECT port", in either case and with blanks at the end allowed. `end` is at the newline. */
static bool parse_greeting(const char *line, const char *end, uint32_t *port)
{
    static const char verb[] = "CONNECT ";
    uint64_t number = 0;

    if (strncasecmp(line, verb, strlen(verb)) != 0)
        return false;

    const char *digits = line + strlen(verb);
    while (*digits == ' ')
        digits++;
    const char *next = digits;
    for (; *next >= '0' && *next <= '9' && number <= UINT32_MAX; next++)
        number = number * 10 + (*next - '0');
    if (next == digits || number > UINT32_MAX)
        return false;
    while (*next == ' ' || *next == '\r')
        next++;
    *port = (uint32_t)number;
    return next == end;
}

static uint32_t unused_host_port(struct vsock *vsock, uint32_t guest_port)
{
    for (;;) {
        uint32_t port = FIRST_HOST_PORT + vsock->ports_used++ % FIRST_HOST_PORT;

        if (!connection_find(vsock, port, guest_port))
            return port;
    }
}

static void read_greeting(struct vsock *vsock, struct connection *connection)
{
    char *line = connection->line;
    const char *end = NULL;

    while (!end) {
        struct iovec part = {line + connection->line_bytes,
                             VSOCK_LINE_BYTES - connection->line_bytes};
        ssize_t count =
            stream_read(&connection->socket, &(struct iov_list){&part, 1, part.iov_len});

        if (count < 0 || part.iov_len == 0)
            give_up(vsock, connection);
        if (count <= 0)
            return;
        connection->line_bytes += count;
        end = memchr(line, '\n', connection->line_bytes);
    }
    if (!parse_greeting(line, end, &connection->guest_port)) {
        give_up(vsock, connection);
        return;
    }

    /* A client need not wait for the answer before it sends. */
    connection->line_bytes -= end + 1 - line;
    memmove(line, end + 1, connection->line_bytes);
    connection->host_port = unused_host_port(vsock, connection->guest_port);
    connection->state = CONNECTION_REQUEST_DUE;
    connection->deadline_ns = virtio_now_ns(&vsock->device) + VSOCK_ANSWER_NS;
    set_add(vsock, &vsock->guest_ready, connection);
}

void vsock_confirm(struct vsock *vsock, struct connection *connection)
{
    char answer[VSOCK_LINE_BYTES];
    int length = snprintf(answer, sizeof(answer), "OK %u\n", connection->host_port);

    /* A new socket has room for this. A client that has left may still have sent data. */
    if (write(connection->socket.fd, answer, length) != length)
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
    connection_open(vsock, connection);
}

static void dial(struct vsock *vsock, struct connection *connection)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = snprintf(address.sun_path, sizeof(address.sun_path), "%s_%u",
                             vsock->address.sun_path, connection->host_port);

    connection->redial_ns = virtio_now_ns(&vsock->device) + REDIAL_NS;
    errno = ENAMETOOLONG;
    if (length < sizeof(address.sun_path) &&
        connect(connection->socket.fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
        /* Until now, epoll has reported the socket as hung up. */
        connection->socket.ready = EPOLLIN | EPOLLOUT;
        connection->state = CONNECTION_RESPONSE_DUE;
        set_add(vsock, &vsock->guest_ready, connection);
    } else if (errno != EAGAIN) {
        give_up(vsock, connection);
    }
}

struct connection *vsock_dial(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct connection *connection =
        fd < 0 ? NULL : connection_create(vsock, fd, CONNECTION_DIALING);

    if (connection) {
        connection->host_port = host_port;
        connection->guest_port = guest_port;
    }
    return connection;
}

void vsock_serve_handshakes(struct vsock *vsock)
{
    uint64_t now_ns = vsock->handshaking.count > 0 ? virtio_now_ns(&vsock->device) : 0;
    struct connection *connection;

    for (unsigned slot = 0; (connection = set_next(vsock, &vsock->handshaking, &slot));) {
        if (connection->deadline_ns <= now_ns) {
            give_up(vsock, connection);
            continue;
        }
        if (connection->state == CONNECTION_DIALING && connection->redial_ns <= now_ns)
            dial(vsock, connection);
        if (connection->state == CONNECTION_DIALING)
            virtio_wake_at(&vsock->device, connection->redial_ns);
        else if (connection->state != CONNECTION_FREE)
            virtio_wake_at(&vsock->device, connection->deadline_ns);
    }
}

static void pass_on_shutdown(struct connection *connection)
{
    uint32_t due = connection->guest_shutdown & ~connection->guest_shutdown_passed;

    if (connection->backlog.used_bytes > 0)
        due &= ~VIRTIO_VSOCK_SHUTDOWN_SEND;
    if (due & VIRTIO_VSOCK_SHUTDOWN_SEND)
        shutdown(connection->socket.fd, SHUT_WR);
    if (due & VIRTIO_VSOCK_SHUTDOWN_RCV)
        shutdown(connection->socket.fd, SHUT_RD);
    connection->guest_shutdown_passed |= due;
}

void vsock_forward(struct vsock *vsock, struct connection *connection, struct iov_list *bytes)
{
    struct backlog *backlog = &connection->backlog;
    struct virtio_watch *socket = &connection->socket;
    ssize_t count = bytes ? backlog_send_or_add(backlog, socket, bytes) : 0;

    while (count >= 0 && backlog->used_bytes > 0 && (socket->ready & EPOLLOUT))
        count = backlog_send(backlog, socket);
    /* What the host sent before it stopped reading is still to be delivered. */
    if (count < 0 || (socket->ready & EPOLLHUP)) {
        backlog_drop(backlog, backlog->used_bytes);
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
    }

    if (connection->state == CONNECTION_DRAINING && backlog->used_bytes == 0) {
        connection_close(vsock, connection);
        return;
    }
    pass_on_shutdown(connection);
    virtio_watch_change(&vsock->device, socket, EPOLLIN | (backlog->used_bytes ? EPOLLOUT : 0));
    if (connection->state == CONNECTION_OPEN)
        set_add(vsock, &vsock->guest_ready, connection);
}

void vsock_serve_host(struct vsock *vsock)
{
    struct connection *connection;

    for (unsigned slot = 0; (connection = set_next(vsock, &vsock->host_ready, &slot));) {
        set_remove(vsock, &vsock->host_ready, connection);
        if (connection->state == CONNECTION_GREETING)
            read_greeting(vsock, connection);
        else if (connection->state >= CONNECTION_OPEN)
            vsock_forward(vsock, connection, NULL);
    }
}
