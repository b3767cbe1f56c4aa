#include "guest/init/session.h"

#include "guest/init/cloud_seed.h"
#include "guest/init/command.h"
#include "guest/init/detached.h"
#include "guest/init/forward.h"
#include "guest/init/free_memory.h"
#include "guest/init/identity.h"
#include "guest/init/init_loop.h"
#include "guest/init/launcher.h"
#include "guest/init/network.h"
#include "guest/init/new_disks.h"
#include "guest/init/oom.h"
#include "guest/init/outgoing.h"
#include "guest/init/reports.h"
#include "guest/init/root_mount.h"
#include "guest/init/shares.h"
#include "guest/init/sockets.h"
#include "guest/init/thrashing.h"
#include "guest/init/transfer.h"
#include "guest/init/watcher.h"
#include "guest/init/write_out.h"

#include <signal.h>
#include <sys/reboot.h>
#include <sys/wait.h>

#define LAST_ANSWER_WAIT_S 1

struct session {
    struct task task;
    struct channel channel;
    bool is_connecting;
};

struct acceptor {
    struct task task;
    int fd;
};

static void send_versions(struct channel *channel, enum frame_type type)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, type);
    wire_add_number(&frames, "version", PROTOCOL_VERSION);
    wire_add_text(&frames, "release", THIMBLE_VERSION);
    wire_add_number(&frames, "tree", TREE_LEVEL);
    channel_send(channel, &frames);
}

static int set_up(const struct frame *request, struct error *err)
{
    if (identity_renew(request, err) < 0 || new_disks_await(request, err) < 0 ||
        root_enter(request, err) < 0 || network_start_loopback(err) < 0 ||
        identity_name(request, err) < 0)
        return -1;
    identity_complete_etc();
    if (cloud_seed_provide(request, err) < 0 || shares_arrange(request, err) < 0)
        return -1;
    oom_watch();
    thrashing_watch();
    return frame_text(request, "init") ? process_hand_over(request, err) : 0;
}

static int refresh(const struct frame *request, struct error *err)
{
    reports_restart();
    if (frame_text(request, "unshare"))
        shares_arrange(request, err);
    return identity_renew(request, err) < 0 ? -1 : identity_name(request, err);
}

static int shut_down(struct channel *channel, struct error *err)
{
    struct linger linger = {true, LAST_ANSWER_WAIT_S};

    /* First, since their carriers are killed with the rest. */
    int shared = shares_write_out(err);
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    if (write_out_and_seal(err) < 0 || shared < 0)
        return -1;
    channel_send_empty(channel, FRAME_OK);
    setsockopt(channel->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
    channel_close(channel);
    reboot(RB_POWER_OFF);
    return error_host(err, "cannot power off: %m");
}

/* Sends OK if `result` is success. */
static int confirm(struct channel *channel, int result)
{
    if (result == 0)
        channel_send_empty(channel, FRAME_OK);
    return result;
}

static int serve_request(struct channel *channel, const struct frame *request, struct error *err)
{
    if (!root_is_entered() && request->type != FRAME_PING && request->type != FRAME_SETUP &&
        request->type != FRAME_SHUTDOWN)
        return error_config(err, "the guest is not set up yet");

    switch (request->type) {
    case FRAME_PING:
        send_versions(channel, FRAME_OK);
        return 0;
    case FRAME_SETUP:
        return confirm(channel, set_up(request, err));
    case FRAME_REFRESH:
        return confirm(channel, refresh(request, err));
    case FRAME_EGRESS:
        return confirm(channel, outgoing_start(request, err));
    case FRAME_SHARES:
        return confirm(channel, shares_arrange(request, err));
    case FRAME_EXEC:
    case FRAME_EXEC_LIMITED:
        shares_freshen();
        return (frame_text(request, "detach") ? detached_start : command_start)(channel, request,
                                                                                err);
    case FRAME_LIST:
        detached_list(channel);
        return 0;
    case FRAME_WATCH:
        return watcher_start(channel, request, err);
    case FRAME_PUT:
    case FRAME_GET:
    case FRAME_GET_ROOT:
    case FRAME_CHANGES:
        shares_freshen();
        return transfer_start(channel, request, err);
    case FRAME_CONNECT:
        return forward_connect(channel, request, err);
    case FRAME_LISTEN:
        return confirm(channel, forward_listen(request, err));
    case FRAME_SYNC:
        return confirm(channel, shares_write_out(err) < 0 ? -1 : write_out_all(err));
    case FRAME_TRIM:
        return free_memory_start(channel, err);
    case FRAME_SHUTDOWN:
        return shut_down(channel, err);
    default:
        return error_config(err, "the guest's init, of release %s, knows no request %u",
                            THIMBLE_VERSION, request->type);
    }
}

static void run_session(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, task);
    struct channel *channel = &session->channel;
    struct frame request;
    struct error err;

    if (session->is_connecting && !task_is_ready(task, 0)) {
        task_watch(task, 0, channel->fd, POLLOUT);
        return;
    }
    /* If the host does not listen, this breaks the channel. */
    if (session->is_connecting)
        send_versions(channel, FRAME_HELLO);
    session->is_connecting = false;

    /* A request waits until the answers before it are out, so that it can take the socket over. */
    channel_flush(channel);
    while (channel->output.length == 0 && channel_receive(channel, &request)) {
        if (serve_request(channel, &request, &err) < 0)
            channel_fail(channel, &err, 0);
    }
    task_watch(task, 0, channel->fd, channel->output.length > 0 ? POLLOUT : POLLIN);
    if (!channel_is_open(channel)) {
        channel_close(channel);
        task->is_finished = true;
    }
}

static void open_session(int fd, bool is_connecting)
{
    struct session *session = fd >= 0 ? task_create(sizeof(*session), run_session) : NULL;

    if (!session) {
        close_fd(&fd);
        return;
    }
    session->channel.fd = fd;
    session->is_connecting = is_connecting;
}

static void run_acceptor(struct task *task)
{
    int fd = CONTAINER_OF(task, struct acceptor, task)->fd;

    if (task_is_ready(task, 0))
        open_session(socket_accept(fd), false);
    task_watch(task, 0, fd, POLLIN);
}

int session_start_serving(struct error *err)
{
    union socket_address here = socket_vsock_address(VMADDR_CID_ANY, PROTOCOL_PORT);
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, PROTOCOL_PORT);
    AUTO_CLOSE int fd = socket_listen(&here);
    struct acceptor *acceptor = fd >= 0 ? task_create(sizeof(*acceptor), run_acceptor) : NULL;

    if (!acceptor)
        return error_host(err, "cannot listen on vsock (CONFIG_VIRTIO_VSOCKETS): %m");
    acceptor->fd = take_fd(&fd);
    open_session(socket_connect(&host), true);
    return 0;
}
