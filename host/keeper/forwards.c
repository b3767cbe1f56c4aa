#include "host/keeper/forwards.h"

#include "base/snapshot_file.h"
#include "base/unix_socket.h"
#include "host/common/keeper_protocol.h"
#include "host/common/published_port.h"
#include "host/keeper/agent.h"
#include "host/keeper/connection_event.h"
#include "host/keeper/monitor_process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

/* A clone keeps its parent's listeners, so a vsock port follows from the guest's own port. */
#define VSOCK_PORT_OF_TCP  0x10000U
#define VSOCK_PORT_OF_PATH 0x20000000U

struct forward {
    struct forwards *forwards;
    struct fd_watch listener;
    uint32_t events;
    struct forward_spec spec;
    bool is_picked; /* The host's port was left to the kernel. */
};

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

static uint16_t host_port_of(const struct forward_spec *spec)
{
    return ntohs(spec->host.any.sa_family == AF_INET ? spec->host.v4.sin_port
                                                     : spec->host.v6.sin6_port);
}

/* A port of 0 is replaced by the one that the kernel picks. */
static int listen_on_host(struct forward_spec *spec, struct error *err)
{
    AUTO_CLOSE int directory_fd = -1;
    char path[PATH_MAX];

    if (spec->host.any.sa_family == AF_UNIX)
        return shorten(spec->host_text, path, &directory_fd, err) < 0 ? -1 : unix_listen(path, err);

    AUTO_CLOSE int fd = host_socket(spec);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &spec->host.any, inet_length(spec)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &spec->host.any, &(socklen_t){inet_length(spec)}) < 0)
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

static int connect_to_guest(const struct forward_spec *spec, struct error *err)
{
    struct wire_buffer request = {0};
    AUTO_CLOSE int fd = agent_connect(err);

    if (fd < 0)
        return -1;
    wire_begin(&request, FRAME_CONNECT);
    add_guest_place(&request, spec);
    return control_send(fd, &request, NULL, 0, 0) < 0 ? -1 : take_fd(&fd);
}

static uint32_t events_for(const struct forward *forward)
{
    const struct forwards *forwards = forward->forwards;
    bool is_held =
        !forward->spec.guest_listens && (forwards->mode == FORWARD_HOLD || forwards->waker != NULL);

    return is_held || forwards->relay.is_congested ? 0 : EPOLLIN;
}

static void update_listeners(struct forwards *forwards)
{
    for (size_t i = 0; i < forwards->count; i++) {
        struct forward *forward = &forwards->items[i];
        uint32_t events = events_for(forward);

        if (forward->listener.fd >= 0 && events != forward->events)
            reactor_change(forwards->reactor, &forward->listener, forward->events = events);
    }
}

/* A connection that cannot be passed on is closed: that is all that its maker can be told. */
static void pass_connection(struct forward *forward)
{
    struct forwards *forwards = forward->forwards;
    AUTO_CLOSE int fd = reactor_accept(forwards->reactor, forward->listener.fd);
    struct error ignored;

    if (fd < 0)
        return;

    bool outward = forward->spec.guest_listens;
    bool has_room = relay_process_has_room(&forwards->relay);
    AUTO_CLOSE int other_fd =
        has_room ? (outward ? connect_to_host : connect_to_guest)(&forward->spec, &ignored) : -1;
    const char *failure = has_room ? strerrordesc_np(errno) : "too many connections are open";
    record_connection(forwards->record, &forward->spec, fd, other_fd < 0 ? failure : NULL);
    if (other_fd < 0)
        return;

    /* The two ends have already decided when to send. A Unix socket refuses this, harmlessly. */
    int host_fd = outward ? other_fd : fd;
    setsockopt(host_fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    relay_process_pass(&forwards->relay, host_fd, outward ? fd : other_fd, !outward);
}

static void take_connection(struct fd_watch *listener)
{
    struct forward *forward = CONTAINER_OF(listener, struct forward, listener);
    struct forwards *forwards = forward->forwards;

    if (forward->spec.guest_listens || forwards->mode == FORWARD_PASS) {
        pass_connection(forward);
    } else {
        forwards->waker = forward;
        life_submit(forwards->life, &forwards->wake);
    }
    update_listeners(forwards);
}

static void take_wake(struct life_request *request, const struct error *err)
{
    struct forwards *forwards = CONTAINER_OF(request, struct forwards, wake);

    if (err) {
        int refused_fd = reactor_accept(forwards->reactor, forwards->waker->listener.fd);

        close_fd(&refused_fd);
    }
    forwards->waker = NULL;
    update_listeners(forwards);
}

static void take_relay_news(struct relay_process *relay)
{
    struct forwards *forwards = CONTAINER_OF(relay, struct forwards, relay);

    update_listeners(forwards);
    forwards->eased(forwards);
}

static void take_relay_failure(struct relay_process *relay, const struct error *err)
{
    life_stop(CONTAINER_OF(relay, struct forwards, relay)->life, THIMBLE_END_ERROR, err->message);
}

void forwards_init(struct forwards *forwards, struct reactor *reactor, struct life *life,
                   struct event_record *record, void (*eased)(struct forwards *forwards))
{
    *forwards = (struct forwards){reactor,
                                  life,
                                  eased,
                                  .wake = {REQUEST_WAKE, take_wake},
                                  .relay = {reactor, take_relay_news, take_relay_failure},
                                  .record = record};
    relay_process_init(&forwards->relay, "forwards");
}

static int watch_listener(struct forward *forward, int fd, struct error *err)
{
    if (fd < 0)
        return -1;
    forward->events = events_for(forward);
    if (reactor_watch(forward->forwards->reactor, &forward->listener, fd, forward->events) < 0)
        return error_host(err, "cannot watch a forward: %m");
    return 0;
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

static bool is_taken(const struct forwards *forwards, const struct forward_spec *spec)
{
    for (size_t i = 0; i < forwards->count; i++) {
        const struct forward_spec *other = &forwards->items[i].spec;

        if (other->guest_listens && vsock_port_of(other) == vsock_port_of(spec))
            return true;
    }
    return false;
}

static int open_each(struct forwards *forwards, const struct text_list *given,
                     int (*parse)(const char *text, struct forward_spec *spec, struct error *err),
                     struct error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        struct forward *forward = &forwards->items[forwards->count];
        struct forward_spec *spec = &forward->spec;

        *forward = (struct forward){forwards, {-1, take_connection}};
        if (parse(given->items[i], spec, err) < 0)
            return -1;
        if (spec->guest_listens && is_taken(forwards, spec))
            return error_config(err, "forward %s listens where another does; leave one out",
                                given->items[i]);
        forward->is_picked = host_port_of(spec) == 0;
        forwards->count++;
        if (!spec->guest_listens && watch_listener(forward, listen_on_host(spec, err), err) < 0)
            return -1;
    }
    return 0;
}

int forwards_open(struct forwards *forwards, const struct settings *settings, struct error *err)
{
    size_t count = settings->forwards.count + settings->published.count;

    if (count == 0)
        return 0;
    forwards->items = calloc(count, sizeof(*forwards->items));
    if (!forwards->items)
        return error_memory(err);
    if (open_each(forwards, &settings->forwards, parse_forward, err) == 0 &&
        open_each(forwards, &settings->published, parse_publish, err) == 0)
        return 0;
    forwards_close(forwards);
    free(forwards->items);
    forwards->items = NULL;
    forwards->count = 0;
    return -1;
}

json_t *forwards_describe_ports(const struct forwards *forwards)
{
    json_t *ports = json_array();

    for (size_t i = 0; i < forwards->count; i++) {
        const struct forward_spec *spec = &forwards->items[i].spec;
        int family = spec->host.any.sa_family;
        char address[INET6_ADDRSTRLEN];

        if (spec->guest_listens || family == AF_UNIX || !spec->guest_port)
            continue;
        inet_ntop(family,
                  family == AF_INET ? (const void *)&spec->host.v4.sin_addr
                                    : &spec->host.v6.sin6_addr,
                  address, sizeof(address));
        json_array_append_new(ports,
                              json_pack("{ss si si sb}", "host_address", address, "host_port",
                                        host_port_of(spec), "guest_port", spec->guest_port,
                                        "picked", forwards->items[i].is_picked));
    }
    return ports;
}

void forwards_set_mode(struct forwards *forwards, enum forward_mode mode)
{
    forwards->mode = mode;
    update_listeners(forwards);
}

void forwards_close(struct forwards *forwards)
{
    for (size_t i = 0; i < forwards->count; i++) {
        struct forward *forward = &forwards->items[i];

        if (forward->listener.fd >= 0 && !forward->spec.guest_listens &&
            forward->spec.host.any.sa_family == AF_UNIX)
            unlink(forward->spec.host_text);
        reactor_close(forwards->reactor, &forward->listener);
    }
}

int forwards_listen_for_guest(struct forwards *forwards, struct error *err)
{
    for (size_t i = 0; i < forwards->count; i++) {
        struct forward *forward = &forwards->items[i];

        if (!forward->spec.guest_listens)
            continue;
        reactor_close(forwards->reactor, &forward->listener);
        if (watch_listener(forward, monitor_listen(vsock_port_of(&forward->spec), err), err) < 0)
            return -1;
    }
    return 0;
}

size_t forwards_add_requests(const struct forwards *forwards, struct wire_buffer *requests)
{
    size_t count = 0;

    for (size_t i = 0; i < forwards->count; i++) {
        const struct forward_spec *spec = &forwards->items[i].spec;

        if (!spec->guest_listens)
            continue;
        wire_begin(requests, FRAME_LISTEN);
        add_guest_place(requests, spec);
        wire_add_number(requests, "host_port", vsock_port_of(spec));
        count++;
    }
    return count;
}
