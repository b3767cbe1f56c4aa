#include "client/keeper/forward.h"

#include "base/snapshot_file.h"
#include "base/unix_socket.h"
#include "client/keeper/agent.h"
#include "client/keeper/lifecycle.h"
#include "client/keeper/splice.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

/* A clone keeps its parent's listeners, so a vsock port follows from the guest's own port. */
#define VSOCK_PORT_OF_TCP  0x10000U
#define VSOCK_PORT_OF_PATH 0x20000000U

struct forward {
    struct watch listener;
    struct forward_spec spec;
    uint32_t vsock_port;
};

static size_t forward_count(const struct keeper *keeper)
{
    return keeper->forwards ? keeper->settings.forwards.count : 0;
}

/* A long path is reached through a descriptor of its directory, to be closed after use. */
static int shorten(const char *path, char shorter[PATH_MAX], int *directory_fd, struct error *err)
{
    const char *name = strrchr(path, '/');

    if (strlen(path) <= UNIX_PATH_MAX_BYTES)
        return path_format(shorter, err, "%s", path);
    if (path_format(shorter, err, "%.*s/", (int)(name - path), path) < 0)
        return -1;
    *directory_fd = open(shorter, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*directory_fd < 0)
        return error_config(err, "cannot open %s: %m", shorter);
    return path_format(shorter, err, "%s%s", fd_path(*directory_fd).text, name);
}

static socklen_t inet_length(const struct forward_spec *spec)
{
    return spec->host.any.sa_family == AF_INET ? sizeof(spec->host.v4) : sizeof(spec->host.v6);
}

static int host_socket(const struct forward_spec *spec)
{
    return socket(spec->host.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int listen_on_host(const struct forward_spec *spec, struct error *err)
{
    AUTO_CLOSE int directory_fd = -1;
    char path[PATH_MAX];

    if (spec->host.any.sa_family == AF_UNIX)
        return shorten(spec->host_text, path, &directory_fd, err) < 0 ? -1 : unix_listen(path, err);

    AUTO_CLOSE int fd = host_socket(spec);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &spec->host.any, inet_length(spec)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_config(err, "cannot listen on the host's %s: %m; choose another port",
                            spec->host_text);
    return take_fd(&fd);
}

/* The connection may still be under way. */
static int connect_to_host(const struct forward_spec *spec, struct error *err)
{
    AUTO_CLOSE int directory_fd = -1;
    AUTO_CLOSE int fd = host_socket(spec);
    struct sockaddr_un address;
    char path[PATH_MAX];
    int result;

    if (spec->host.any.sa_family != AF_UNIX)
        result = connect(fd, &spec->host.any, inet_length(spec));
    else if (shorten(spec->host_text, path, &directory_fd, err) < 0 ||
             unix_address(&address, path, err) < 0)
        return -1;
    else
        result = connect(fd, (struct sockaddr *)&address, sizeof(address));
    return result == 0 || errno == EINPROGRESS ? take_fd(&fd) : -1;
}

static void add_guest_place(struct wire_buffer *request, const struct forward_spec *spec)
{
    if (spec->guest_port)
        wire_add_number(request, "port", spec->guest_port);
    else
        wire_add_text(request, "path", spec->guest_path);
}

static int connect_to_guest(struct keeper *keeper, const struct forward_spec *spec,
                            struct error *err)
{
    struct wire_buffer request = {0};

    if (keeper->state == GUEST_ASLEEP && guest_wake(keeper, err) < 0)
        return -1;
    AUTO_CLOSE int fd = agent_connect(keeper, err);
    if (fd < 0)
        return -1;
    wire_begin(&request, FRAME_CONNECT);
    add_guest_place(&request, spec);
    return control_send(fd, &request, NULL, 0, 0) < 0 ? -1 : take_fd(&fd);
}

/* A connection that cannot be passed on is closed: that is all that its maker can be told. */
static void accept_connection(struct keeper *keeper, struct watch *listener)
{
    const struct forward_spec *spec = &CONTAINER_OF(listener, struct forward, listener)->spec;
    AUTO_CLOSE int fd = keeper_accept(keeper, listener->fd);
    struct error ignored;

    if (fd < 0 || keeper->splice_count >= SPLICES_MAX)
        return;

    int other_fd = spec->guest_listens ? connect_to_host(spec, &ignored)
                                       : connect_to_guest(keeper, spec, &ignored);
    if (other_fd >= 0 && spec->guest_listens)
        splice_start(keeper, other_fd, take_fd(&fd), false);
    else if (other_fd >= 0)
        splice_start(keeper, take_fd(&fd), other_fd, true);
}

static int watch_listener(struct keeper *keeper, struct forward *forward, int fd, struct error *err)
{
    forward->listener = (struct watch){fd, accept_connection};
    if (fd >= 0 && keeper_watch(keeper, EPOLL_CTL_ADD, &forward->listener, EPOLLIN) < 0)
        return error_host(err, "cannot watch a forward: %m");
    return fd < 0 ? -1 : 0;
}

/*
 * It follows from where the guest listens, since a clone inherits its parent's listeners: one that
 * the clone was not given must lead nowhere, and not to another of its forwards.
 */
static uint32_t vsock_port_of(const struct forward_spec *spec)
{
    if (spec->guest_port)
        return VSOCK_PORT_OF_TCP + spec->guest_port;
    return VSOCK_PORT_OF_PATH +
           snapshot_crc(spec->guest_path, strlen(spec->guest_path)) % VSOCK_PORT_OF_PATH;
}

static int check_unique(const struct keeper *keeper, size_t index, struct error *err)
{
    const struct forward_spec *spec = &keeper->forwards[index].spec;

    for (size_t i = 0; i < index && spec->guest_listens; i++) {
        const struct forward_spec *other = &keeper->forwards[i].spec;

        if (other->guest_listens && vsock_port_of(other) == vsock_port_of(spec))
            return error_config(err, "forward %s listens where another does; leave one out",
                                keeper->settings.forwards.items[index]);
    }
    return 0;
}

int forwards_open(struct keeper *keeper, struct error *err)
{
    const struct text_list *given = &keeper->settings.forwards;

    if (given->count == 0)
        return 0;
    keeper->forwards = calloc(given->count, sizeof(*keeper->forwards));
    if (!keeper->forwards)
        return error_memory(err);
    for (size_t i = 0; i < given->count; i++)
        keeper->forwards[i].listener.fd = -1;

    for (size_t i = 0; i < given->count; i++) {
        struct forward *forward = &keeper->forwards[i];
        struct forward_spec *spec = &forward->spec;

        if (parse_forward(given->items[i], spec, err) < 0 || check_unique(keeper, i, err) < 0 ||
            (!spec->guest_listens &&
             watch_listener(keeper, forward, listen_on_host(spec, err), err) < 0))
            return -1;
        forward->vsock_port = vsock_port_of(spec);
    }
    return 0;
}

void forwards_close(struct keeper *keeper)
{
    for (size_t i = 0; i < forward_count(keeper); i++) {
        struct forward *forward = &keeper->forwards[i];

        if (forward->listener.fd >= 0 && !forward->spec.guest_listens &&
            forward->spec.host.any.sa_family == AF_UNIX)
            unlink(forward->spec.host_text);
        close_fd(&forward->listener.fd);
    }
}

int forwards_listen_for_guest(struct keeper *keeper, struct error *err)
{
    for (size_t i = 0; i < forward_count(keeper); i++) {
        struct forward *forward = &keeper->forwards[i];

        if (!forward->spec.guest_listens)
            continue;
        close_fd(&forward->listener.fd);
        if (watch_listener(keeper, forward, monitor_listen(forward->vsock_port, err), err) < 0)
            return -1;
    }
    return 0;
}

size_t forwards_add_requests(const struct keeper *keeper, struct wire_buffer *requests)
{
    size_t count = 0;

    for (size_t i = 0; i < forward_count(keeper); i++) {
        const struct forward *forward = &keeper->forwards[i];

        if (!forward->spec.guest_listens)
            continue;
        wire_begin(requests, FRAME_LISTEN);
        add_guest_place(requests, &forward->spec);
        wire_add_number(requests, "host_port", forward->vsock_port);
        count++;
    }
    return count;
}
