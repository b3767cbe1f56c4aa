#include "host/keeper/share_process.h"

#include "host/common/json_values.h"
#include "host/common/keeper_protocol.h"
#include "host/common/spawn.h"
#include "host/keeper/monitor_process.h"
#include "host/share/share_protocol.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* A guest's kernel needs more than this for each file that it remembers. */
#define GUEST_BYTES_PER_NODE 512

static json_t *json_guest_path(const struct share_grant *grant, const char *path)
{
    char whole[2 * PATH_MAX];

    if (!path)
        return NULL;
    snprintf(whole, sizeof(whole), "%s%s%s", grant->guest_path, path[0] ? "/" : "", path);
    return json_text(whole);
}

static void record_change(struct report_pipe *pipe, const struct frame *frame)
{
    const struct share_process *process = CONTAINER_OF(pipe, struct share_process, reports);
    const struct share_plan *plan = &process->plan->shares;
    uint64_t index = frame_number(frame, "index", SHARES_MAX);

    if (index >= plan->count)
        return;

    const struct share_grant *grant = &plan->items[index];
    record_event(process->record, "share_change",
                 json_pack("{so* so* so* so*}", "share", json_text(grant->guest_path), "operation",
                           json_text(frame_text(frame, "operation")), "path",
                           json_guest_path(grant, frame_text(frame, "path")), "to",
                           json_guest_path(grant, frame_text(frame, "to"))));
}

static void take_end(struct child *child, int wait_status)
{
    struct share_process *process = CONTAINER_OF(child, struct share_process, child);
    struct control_message last;
    struct error err;

    error_set(&err, ERROR_HOST, "%s",
              WIFSIGNALED(wait_status) ? sigdescr_np(WTERMSIG(wait_status)) : "it gave no reason");
    if (control_receive(process->plan->shares.channel_fd, &last, MSG_DONTWAIT) > 0) {
        control_check_answer(&last.frame, &err);
        control_close_fds(&last);
    }
    error_prefix(&err, "the helper of the guest's shares has ended");
    life_stop(process->life, THIMBLE_END_ERROR, err.message);
}

void share_process_init(struct share_process *process, struct reactor *reactor, struct life *life,
                        struct guest_plan *plan, struct event_record *record)
{
    process->reactor = reactor;
    process->life = life;
    process->plan = plan;
    process->record = record;
    process->child.ended = take_end;
    report_pipe_init(&process->reports, reactor, record_change);
}

/* Not the guest's own file of settings, which holds its variables. */
static int write_settings(const struct guest_plan *plan, bool reports, struct error *err)
{
    const struct settings *settings = &plan->settings;
    struct wire_buffer frame = {0};

    control_begin(&frame, CONTROL_SETTINGS);
    for (size_t i = 0; i < plan->shares.count; i++)
        wire_add_text(&frame, "volume", plan->shares.items[i].text);
    settings_add_list(&frame, "hide", &settings->hide);
    settings_add_list(&frame, "protect", &settings->protect);
    share_plan_add_protections(&plan->shares, &frame);
    wire_add_number(&frame, "nodes", plan->memory_bytes / GUEST_BYTES_PER_NODE);
    wire_add_text(&frame, "strict",
                  settings->jail && strcmp(settings->jail, "strict") == 0 ? "1" : NULL);
    wire_add_text(&frame, "pod", settings->pod ? "1" : NULL);
    wire_add_text(&frame, "reports", reports ? "1" : NULL);

    int fd = frame_to_file(&frame, err);
    wire_buffer_free(&frame);
    return fd;
}

/* Whether an earlier helper has saved what it knew for this one. */
static bool is_heir(const struct guest_plan *plan)
{
    return plan->parent || plan->task == KEEPER_TASK_REVIVE;
}

static int open_files(struct share_process *process, int snapshot_fd, int *fds, struct error *err)
{
    struct share_plan *plan = &process->plan->shares;
    bool reports = record_is_wanted(process->record) && share_plan_any_writable(plan);
    int pair[2];

    for (size_t i = 0; i < plan->count; i++) {
        fds[SHARE_FD_TOPS + i] = take_fd(&plan->items[i].fd);
        if (is_heir(process->plan))
            fds[SHARE_FD_SAVED + i] = share_plan_open_saved(&plan->items[i], snapshot_fd);
    }
    if ((plan->versions_fd = memfd_create("thimble-versions", MFD_CLOEXEC)) < 0 ||
        fcntl(plan->versions_fd, F_SETFL, O_APPEND) < 0 ||
        (fds[SHARE_FD_VERSIONS] = fcntl(plan->versions_fd, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (reports && (fds[SHARE_FD_REPORTS] = report_pipe_open(&process->reports)) < 0) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot prepare the helper of the guest's shares: %m");
    plan->channel_fd = pair[0];
    fds[SHARE_FD_CHANNEL] = pair[1];
    return fds[SHARE_FD_SETTINGS] = write_settings(process->plan, reports, err);
}

int share_process_start(struct share_process *process, int snapshot_fd, struct error *err)
{
    struct guest_plan *plan = process->plan;
    int fds[SHARE_FD_COUNT];
    char path[PATH_MAX];
    pid_t pid = -1;

    if (share_plan_make(&plan->shares, &plan->settings, is_heir(plan), err) < 0)
        return -1;
    if (plan->shares.count == 0)
        return 0;
    memset(fds, -1, sizeof(fds));
    if (open_files(process, snapshot_fd, fds, err) >= 0 &&
        installed_path(SHARE_HELPER_PATH, path, err) == 0)
        pid = spawn_program(&(struct spawn){.argv = (const char *[]){path, NULL},
                                            .fds = fds,
                                            .fd_count = SHARE_FD_COUNT,
                                            .directory = "/",
                                            .faces_guest = true},
                            err);
    for (size_t i = 0; i < SHARE_FD_COUNT; i++)
        close_fd(&fds[i]);
    if (pid < 0)
        return -1;
    reactor_adopt(process->reactor, &process->child, pid);
    return 0;
}

/* If the helper has ended, that is told with its reason a moment later. */
int share_process_listen(struct share_process *process, struct error *err)
{
    const struct share_plan *plan = &process->plan->shares;

    for (size_t i = 0; i < plan->count; i++) {
        AUTO_CLOSE int fd = monitor_listen(plan->items[i].port, err);
        struct wire_buffer message = {0};

        if (fd < 0)
            return -1;
        control_begin(&message, CONTROL_SHARE_LISTEN);
        wire_add_number(&message, "index", i);
        if (control_send(plan->channel_fd, &message, &fd, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN)
            return error_host(err, "the helper of the guest's shares does not answer; a shared "
                                   "file system may be stuck");
    }
    return 0;
}

bool share_process_remove(struct share_process *process)
{
    if (process->child.pid)
        kill(process->child.pid, SIGKILL);
    return !process->child.pid;
}
