#include "host/keeper/relay_process.h"

#include "host/common/keeper_protocol.h"
#include "host/common/own_paths.h"
#include "host/common/spawn.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* More reports than the channel holds, and a limit for a relay that floods it. */
#define REPORTS_MAX 1024

static void take_counts(struct relay_process *relay)
{
    struct relay_counts counts;

    for (int i = 0; i < REPORTS_MAX && relay->channel.fd >= 0; i++) {
        ssize_t length = recv(relay->channel.fd, &counts, sizeof(counts), MSG_DONTWAIT);

        if (length < 0)
            return;
        if (length == sizeof(counts))
            relay->counts = counts;
        else
            reactor_close(relay->reactor, &relay->channel);
    }
}

static void note_congestion(struct relay_process *relay)
{
    bool is_congested = poll(&(struct pollfd){relay->channel.fd, POLLOUT}, 1, 0) == 0;

    if (is_congested != relay->is_congested)
        reactor_change(relay->reactor, &relay->channel,
                       is_congested ? EPOLLIN | EPOLLOUT : EPOLLIN);
    relay->is_congested = is_congested;
}

static void read_channel(struct fd_watch *watch)
{
    struct relay_process *relay = CONTAINER_OF(watch, struct relay_process, channel);

    take_counts(relay);
    note_congestion(relay);
    relay->changed(relay);
}

static void take_end(struct child *child, int wait_status)
{
    struct relay_process *relay = CONTAINER_OF(child, struct relay_process, child);
    const char *how = WIFSIGNALED(wait_status) ? sigdescr_np(WTERMSIG(wait_status)) : NULL;
    struct error err;

    reactor_close(relay->reactor, &relay->channel);
    error_set(&err, ERROR_HOST, "the relay of the guest's %s has ended%s%s", relay->task,
              how ? ": " : "", how ? how : "");
    relay->failed(relay, &err);
}

void relay_process_init(struct relay_process *relay, const char *task)
{
    relay->task = task;
    relay->child.ended = take_end;
    relay->channel = (struct fd_watch){-1, read_channel};
}

int relay_process_start(struct relay_process *relay, const char *program, const int *fds,
                        size_t fd_count, struct error *err)
{
    int all_fds[SPAWN_FDS_MAX] = {-1, -1, -1};
    char path[PATH_MAX];
    int pair[2];

    if (installed_path(program, path, err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");
    AUTO_CLOSE int its_fd = pair[1];
    if (reactor_watch(relay->reactor, &relay->channel, pair[0], EPOLLIN) < 0)
        return error_host(err, "cannot watch the relay: %m");

    all_fds[RELAY_FD_CHANNEL] = its_fd;
    for (size_t i = 0; i < fd_count; i++)
        all_fds[RELAY_FD_CHANNEL + 1 + i] = fds[i];
    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *[]){path, NULL},
                                              .fds = all_fds,
                                              .fd_count = RELAY_FD_CHANNEL + 1 + fd_count,
                                              .directory = "/",
                                              .faces_guest = true},
                              err);
    if (pid < 0) {
        reactor_close(relay->reactor, &relay->channel);
        return -1;
    }
    reactor_adopt(relay->reactor, &relay->child, pid);
    return 0;
}

void relay_process_pass(struct relay_process *relay, int host_fd, int guest_fd, bool answer_due)
{
    struct wire_buffer message = {0};
    struct error err;

    if (!relay->child.pid && relay_process_start(relay, RELAY_PATH, NULL, 0, &err) < 0) {
        relay->failed(relay, &err);
        return;
    }
    control_begin(&message, CONTROL_RELAY);
    wire_add_text(&message, "answer_due", answer_due ? "1" : NULL);
    if (control_send(relay->channel.fd, &message, (int[]){host_fd, guest_fd}, guest_fd < 0 ? 1 : 2,
                     MSG_DONTWAIT) == 0)
        relay->passed++;
    note_congestion(relay);
}

static uint64_t open_count(const struct relay_process *relay)
{
    return relay->passed - min_u64(relay->counts.finished, relay->passed);
}

bool relay_process_has_room(const struct relay_process *relay)
{
    return open_count(relay) + (relay->sibling ? open_count(relay->sibling) : 0) <
           RELAY_CONNECTIONS_MAX;
}

bool relay_process_is_busy(struct relay_process *relay, bool guest_is_paused)
{
    take_counts(relay);
    return open_count(relay) > (guest_is_paused ? relay->counts.left_by_host : 0);
}

bool relay_process_remove(struct relay_process *relay)
{
    if (relay->child.pid)
        kill(relay->child.pid, SIGKILL);
    return !relay->child.pid;
}
