#include "guest/init/outgoing.h"

#include "guest/init/identity.h"
#include "guest/init/init_loop.h"
#include "guest/init/intercept.h"
#include "guest/init/name_server.h"
#include "guest/init/send_queue.h"
#include "guest/init/trust.h"
#include "protocol/chunks.h"
#include "protocol/egress_protocol.h"

#include <arpa/inet.h>
#include <endian.h>
#include <netinet/tcp.h>
#include <stdio.h>

/* So that one stream leaves turns to the others. */
#define CHUNKS_PER_TURN 4

enum {
    SLOT_PROGRAM,
    SLOT_HOST,
};

struct outgoing {
    struct task task;
    int program_fd;
    struct chunks host;
    struct send_queue to_program, to_host;
    bool is_connected, program_has_ended, host_has_ended;
    bool is_draining;   /* The host has ended, but the program has not been told yet. */
    bool may_have_more; /* From the host, though its socket does not show that. */
    struct egress_request request;
};

static struct interception interception = {{-1, -1}, -1};

static struct {
    uint32_t length;
    char bytes[CHUNK_DATA_BYTES];
} chunk;

/* These two return -1 for a reset. */
static int pass_up(struct outgoing *outgoing)
{
    if (backlog_flush(&outgoing->to_host, outgoing->host.fd) < 0)
        return -1;
    if (outgoing->to_host.length > 0 || outgoing->program_has_ended ||
        !task_is_ready(&outgoing->task, SLOT_PROGRAM))
        return 0;

    ssize_t length = read(outgoing->program_fd, chunk.bytes, sizeof(chunk.bytes));
    if (length < 0)
        return errno == EAGAIN ? 0 : -1;
    /* After its last chunk, the host can only show a reset by closing. */
    if (length > 0 && outgoing->host_has_ended &&
        recv(outgoing->host.fd, &(char){0}, 1, MSG_PEEK) == 0)
        return -1;
    outgoing->program_has_ended = length == 0;
    chunk.length = htole32((uint32_t)length);
    return backlog_write(&outgoing->to_host, outgoing->host.fd, &chunk,
                         sizeof(chunk.length) + (size_t)length);
}

/*
 * Linux resets a closed socket that still has bytes to send, if memory is short or the reader is
 * slow. With these limits, the socket shows room only once the program's side has taken them.
 */
static void begin_draining(struct outgoing *outgoing)
{
    setsockopt(outgoing->program_fd, SOL_SOCKET, SO_SNDBUF, &(int){0}, sizeof(int));
    setsockopt(outgoing->program_fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){1}, sizeof(int));
    outgoing->is_draining = true;
}

static int pass_down(struct outgoing *outgoing)
{
    if (outgoing->is_draining && outgoing->task.slots[SLOT_PROGRAM].revents & ~POLLIN) {
        outgoing->is_draining = false;
        return shutdown(outgoing->program_fd, SHUT_WR);
    }
    if (backlog_flush(&outgoing->to_program, outgoing->program_fd) < 0)
        return -1;
    outgoing->may_have_more |= task_is_ready(&outgoing->task, SLOT_HOST);
    for (unsigned turn = 0; outgoing->may_have_more && !outgoing->host_has_ended &&
                            outgoing->to_program.length == 0 && turn < CHUNKS_PER_TURN;
         turn++) {
        ssize_t length = chunks_read(&outgoing->host, chunk.bytes, sizeof(chunk.bytes));

        outgoing->may_have_more = length > 0;
        if (length < 0)
            return errno == EAGAIN ? 0 : -1;
        if ((outgoing->host_has_ended = length == 0))
            begin_draining(outgoing);
        else if (backlog_write(&outgoing->to_program, outgoing->program_fd, chunk.bytes,
                               (size_t)length) < 0)
            return -1;
    }
    return 0;
}

static void finish(struct outgoing *outgoing, bool is_reset)
{
    if (is_reset)
        setsockopt(outgoing->program_fd, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0},
                   sizeof(struct linger));
    close_fd(&outgoing->program_fd);
    close_fd(&outgoing->host.fd);
    backlog_free(&outgoing->to_program);
    backlog_free(&outgoing->to_host);
    outgoing->task.is_finished = true;
}

static void watch_both(struct outgoing *outgoing)
{
    bool reads_program = !outgoing->program_has_ended && outgoing->to_host.length == 0;
    bool reads_host = !outgoing->host_has_ended && outgoing->to_program.length == 0;
    /* The program's socket has room then, so this brings the next turn at once. */
    bool writes_program = outgoing->to_program.length > 0 || outgoing->is_draining ||
                          (reads_host && outgoing->may_have_more);

    task_watch(&outgoing->task, SLOT_PROGRAM, outgoing->program_fd,
               (reads_program ? POLLIN : 0) | (writes_program ? POLLOUT : 0));
    task_watch(&outgoing->task, SLOT_HOST, outgoing->host.fd,
               (reads_host ? POLLIN : 0) | (outgoing->to_host.length > 0 ? POLLOUT : 0));
}

static void run_outgoing(struct task *task)
{
    struct outgoing *outgoing = CONTAINER_OF(task, struct outgoing, task);
    int fd = outgoing->host.fd;

    if (!outgoing->is_connected && !task_is_ready(task, SLOT_HOST)) {
        task_watch(task, SLOT_HOST, fd, POLLOUT);
        return;
    }
    if (!outgoing->is_connected)
        outgoing->is_connected =
            socket_connected(fd) && backlog_write(&outgoing->to_host, fd, &outgoing->request,
                                                  sizeof(outgoing->request)) == 0;
    if (!outgoing->is_connected || pass_down(outgoing) < 0 || pass_up(outgoing) < 0)
        finish(outgoing, true);
    else if (outgoing->program_has_ended && outgoing->host_has_ended && !outgoing->is_draining &&
             !outgoing->to_host.length)
        finish(outgoing, false);
    else
        watch_both(outgoing);
}

static void name_destination(int fd, struct egress_request *request)
{
    union socket_address address = intercept_destination(fd);

    request->kind = EGRESS_CONNECT;
    request->port = htole16(ntohs(address.ipv4.sin_port));

    bool is_ipv4 = address.any.sa_family == AF_INET;
    const char *name = is_ipv4 ? name_server_name_of(address.ipv4.sin_addr) : NULL;
    if (name)
        (void)snprintf(request->host, sizeof(request->host), "%s", name);
    else
        inet_ntop(address.any.sa_family,
                  is_ipv4 ? (void *)&address.ipv4.sin_addr : &address.ipv6.sin6_addr, request->host,
                  sizeof(request->host));
}

static void accept_program(int listener_fd)
{
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, EGRESS_PORT);
    AUTO_CLOSE int fd = socket_accept(listener_fd);
    AUTO_CLOSE int host_fd = fd >= 0 ? socket_connect(&host) : -1;
    struct outgoing *outgoing = host_fd >= 0 ? task_create(sizeof(*outgoing), run_outgoing) : NULL;

    if (!outgoing)
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    name_destination(fd, &outgoing->request);
    outgoing->program_fd = take_fd(&fd);
    outgoing->host.fd = take_fd(&host_fd);
}

static void run_listeners(struct task *task)
{
    for (unsigned i = 0; i < ARRAY_SIZE(interception.stream_fds); i++) {
        if (task_is_ready(task, i))
            accept_program(interception.stream_fds[i]);
        task_watch(task, i, interception.stream_fds[i], POLLIN);
    }
}

int outgoing_start(const struct frame *request, struct error *err)
{
    if (interception.query_fd < 0) {
        if (intercept_start(&interception, err) < 0)
            return -1;
        if (name_server_start(interception.query_fd) < 0 ||
            !task_create(sizeof(struct task), run_listeners))
            return error_host(err, "cannot start the guest's name server: %m");
    }
    if (identity_name(request, err) < 0)
        return -1;
    return frame_text(request, "trust") ? trust_install(err) : 0;
}
