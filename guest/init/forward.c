#include "guest/init/forward.h"

#include "base/directory.h"
#include "guest/init/init_loop.h"
#include "guest/init/network.h"
#include "guest/init/sockets.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#define RELAY_CHUNK_BYTES (64 * KIB)

/* Two joined sockets. Index i is what flows out of fds[i], towards the other. */
struct relay {
    struct task task;
    int fds[2];
    struct send_queue backlogs[2];
    bool has_ended[2];
    bool is_connecting; /* fds[1] is not yet connected. */
};

/* A CONNECT on its way. */
struct dial {
    struct task task;
    struct channel channel;
    union socket_address address;
    unsigned address_index; /* For network_own_address(). */
    int fd;
};

struct listener {
    struct task task;
    struct listener *next;
    union socket_address address;
    int fd;
    uint32_t host_port;
};

static struct listener *listeners;

static int relay_pump(struct relay *relay, unsigned from)
{
    static char chunk[RELAY_CHUNK_BYTES];
    struct send_queue *backlog = &relay->backlogs[from];
    int to_fd = relay->fds[!from];

    if (backlog_flush(backlog, to_fd) < 0)
        return -1;
    if (backlog->length > 0 || relay->has_ended[from] || !task_is_ready(&relay->task, from))
        return 0;
    ssize_t got = read(relay->fds[from], chunk, sizeof(chunk));
    if (got < 0)
        return errno == EAGAIN ? 0 : -1;
    if (got > 0)
        return backlog_write(backlog, to_fd, chunk, (size_t)got);
    relay->has_ended[from] = true;
    shutdown(to_fd, SHUT_WR);
    return 0;
}

/* A side that takes no more may still have sent a reply, so only this direction ends. */
static void relay_step(struct relay *relay, unsigned from)
{
    if (relay_pump(relay, from) == 0)
        return;
    relay->has_ended[from] = true;
    backlog_free(&relay->backlogs[from]);
    shutdown(relay->fds[!from], SHUT_WR);
}

static void run_relay(struct task *task)
{
    struct relay *relay = CONTAINER_OF(task, struct relay, task);

    if (relay->is_connecting && !task_is_ready(task, 1)) {
        task_watch(task, 1, relay->fds[1], POLLOUT);
        return;
    }
    if (!relay->is_connecting || socket_connected(relay->fds[1])) {
        relay->is_connecting = false;
        relay_step(relay, 0);
        relay_step(relay, 1);
    }
    task->is_finished = relay->is_connecting || (relay->has_ended[0] && relay->has_ended[1]);
    for (unsigned side = 0; side < 2; side++) {
        bool can_read = !relay->has_ended[side] && relay->backlogs[side].length == 0;
        bool must_write = relay->backlogs[!side].length > 0;

        task_watch(task, side, relay->fds[side],
                   (can_read ? POLLIN : 0) | (must_write ? POLLOUT : 0));
        if (task->is_finished) {
            close_fd(&relay->fds[side]);
            backlog_free(&relay->backlogs[side]);
        }
    }
}

/* Takes both descriptors if it succeeds. */
static struct relay *relay_create(int *connected, int *other)
{
    struct relay *relay = task_create(sizeof(*relay), run_relay);

    if (relay) {
        relay->fds[0] = take_fd(connected);
        relay->fds[1] = take_fd(other);
    }
    return relay;
}

static int parse_address(const struct frame *request, union socket_address *address,
                         struct error *err)
{
    const char *path = frame_text(request, "path");
    uint64_t port = frame_number(request, "port", 0);

    memset(address, 0, sizeof(*address));
    if (path) {
        if (!*path || strlen(path) >= sizeof(address->local.sun_path))
            return error_config(err, "a socket's path must have 1 to %zu bytes",
                                sizeof(address->local.sun_path) - 1);
        address->local.sun_family = AF_UNIX;
        memcpy(address->local.sun_path, path, strlen(path));
        return 0;
    }
    if (port == 0 || port > UINT16_MAX)
        return error_config(err, "a forward needs a path, or a port from 1 to %d", UINT16_MAX);
    address->ipv4.sin_family = AF_INET;
    address->ipv4.sin_port = htons((uint16_t)port);
    address->ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return 0;
}

static int address_error(const union socket_address *address, const char *action, struct error *err)
{
    if (address->any.sa_family == AF_UNIX)
        return error_host(err, "cannot %s %s in the guest: %m", action, address->local.sun_path);
    return error_host(err, "cannot %s port %u in the guest: %m", action,
                      ntohs(address->ipv4.sin_port));
}

/* A server that was told "localhost" may have taken only ::1, and one told its host's name that. */
static bool dial_next_address(struct dial *dial)
{
    uint16_t port = ntohs(dial->address.ipv4.sin_port);
    int failure = errno;
    union socket_address next;

    close_fd(&dial->fd);
    while (dial->address.any.sa_family == AF_INET && dial->fd < 0 &&
           network_own_address(++dial->address_index, port, &next))
        dial->fd = socket_connect(&next);
    errno = failure;
    return dial->fd >= 0;
}

static int dial_join(struct dial *dial)
{
    struct relay *relay = relay_create(&dial->fd, &dial->channel.fd);
    struct frame_header ok = wire_header(FRAME_OK, 0);

    if (!relay)
        return -1;
    /* If the host has gone, the relay finds that out too. */
    backlog_write(&relay->backlogs[0], relay->fds[1], &ok, sizeof(ok));
    return 0;
}

static void run_dial(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, task);
    bool is_connected = task_is_ready(task, 0) && socket_connected(dial->fd);
    struct error err;

    if (!task_is_ready(task, 0) || (!is_connected && dial_next_address(dial))) {
        task_watch(task, 0, dial->fd, POLLOUT);
        return;
    }
    if (!is_connected || dial_join(dial) < 0) {
        address_error(&dial->address, "connect to", &err);
        channel_fail(&dial->channel, &err, 0);
    }
    close_fd(&dial->fd);
    channel_close(&dial->channel);
    task->is_finished = true;
}

int forward_connect(struct channel *channel, const struct frame *request, struct error *err)
{
    union socket_address address;

    if (parse_address(request, &address, err) < 0)
        return -1;
    AUTO_CLOSE int fd = socket_connect(&address);
    struct dial *dial = fd >= 0 ? task_create(sizeof(*dial), run_dial) : NULL;
    if (!dial)
        return address_error(&address, "connect to", err);
    dial->channel = channel_take(channel);
    dial->address = address;
    dial->fd = take_fd(&fd);
    return 0;
}

static void run_listener(struct task *task)
{
    const struct listener *listener = CONTAINER_OF(task, struct listener, task);
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, listener->host_port);
    AUTO_CLOSE int accepted = socket_accept(listener->fd);
    AUTO_CLOSE int onward = accepted >= 0 ? socket_connect(&host) : -1;
    struct relay *relay = onward >= 0 ? relay_create(&accepted, &onward) : NULL;

    if (relay)
        relay->is_connecting = true;
    task_watch(task, 0, listener->fd, POLLIN);
}

/* Every user of the guest may connect. A workspace may hold the socket of an earlier guest. */
static int listen_at_path(const union socket_address *address)
{
    const char *path = address->local.sun_path;
    struct sockaddr_un copy = address->local;
    struct stat status;

    make_directories(dirname(copy.sun_path), 0755, OWNER_UNCHANGED);
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    AUTO_CLOSE int fd = socket_listen(address);
    return fd < 0 || chmod(path, 0666) < 0 ? -1 : take_fd(&fd);
}

int forward_listen(const struct frame *request, struct error *err)
{
    uint64_t host_port = frame_number(request, "host_port", UINT32_MAX);
    struct listener *listener = listeners;
    union socket_address address;

    if (parse_address(request, &address, err) < 0)
        return -1;
    if (host_port >= UINT32_MAX)
        return error_config(err, "a forward out of the guest needs the host's port");
    while (listener && memcmp(&listener->address.local, &address.local, sizeof(address.local)) != 0)
        listener = listener->next;
    if (!listener) {
        AUTO_CLOSE int fd =
            address.any.sa_family == AF_UNIX ? listen_at_path(&address) : socket_listen(&address);

        listener = fd >= 0 ? task_create(sizeof(*listener), run_listener) : NULL;
        if (!listener)
            return address_error(&address, "listen on", err);
        listener->address = address;
        listener->fd = take_fd(&fd);
        listener->next = listeners;
        listeners = listener;
    }
    listener->host_port = (uint32_t)host_port;
    return 0;
}
