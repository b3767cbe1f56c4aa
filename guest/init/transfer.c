#include "guest/init/transfer.h"

#include "guest/init/init_loop.h"
#include "guest/init/launcher.h"
#include "guest/init/overlay_changes.h"
#include "guest/init/root_tar.h"
#include "guest/init/shares.h"
#include "guest/init/user.h"
#include "protocol/tree.h"

#include <sys/syscall.h>

#define WORKER_FD 3

struct transfer {
    struct task task;
    struct channel channel;
};

static int receive_files(struct wire_link *link, const struct frame *request, struct error *err)
{
    const char *name = frame_text(request, "name");
    struct copy_totals totals;
    struct user user;

    if (user_find(frame_text(request, "user"), &user, err) < 0)
        return -1;
    struct tree_target target = {
        .path = frame_text(request, "path"),
        .name = name ? name : ".",
        .trusted = true,
        .owner = user.owner,
        .max_bytes = UINT64_MAX,
        .max_entries = UINT64_MAX,
    };
    return tree_receive(link, &target, &totals, err);
}

static int serve_transfer(struct wire_link *link, const struct frame *request, uint64_t since_ns,
                          struct error *err)
{
    const char *path = frame_text(request, "path");
    struct copy_totals totals;

    if (request->type == FRAME_PUT)
        return receive_files(link, request, err);
    if (request->type == FRAME_GET_ROOT)
        return root_tar_send(link, err);
    if (request->type == FRAME_CHANGES)
        return overlay_changes_send(link, "upper", path, since_ns, err);
    return tree_send(link, path, frame_number(request, "tree", 1) >= 2, &totals, err);
}

/*
 * The worker must not keep init's pipes and sockets open, or their readers would see no end. For
 * CHANGES it works in the overlay's store.
 */
static int run_worker(int fd, const struct frame *request, const struct overlay_view *view)
{
    struct wire_link link = {.fd = WORKER_FD};
    struct wire_buffer answer = {0};
    struct error err;

    process_become_ordinary();
    if ((request->type == FRAME_CHANGES && fchdir(view->store_fd) < 0) || dup2(fd, WORKER_FD) < 0 ||
        syscall(SYS_close_range, WORKER_FD + 1, UINT_MAX, 0) < 0)
        return EXIT_FAILURE;
    if (serve_transfer(&link, request, view->since_ns, &err) < 0) {
        error_prefix(&err, "in the guest");
        wire_begin(&answer, FRAME_ERROR);
        wire_add_text(&answer, "message", err.message);
    } else if (request->type != FRAME_GET) {
        wire_begin(&answer, FRAME_OK);
    }
    return wire_send(&link, &answer, &err) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void run_transfer(struct task *task)
{
    if (task->child != 0)
        return;
    channel_finish(&CONTAINER_OF(task, struct transfer, task)->channel);
    task->is_finished = true;
}

int transfer_start(struct channel *channel, const struct frame *request, struct error *err)
{
    struct overlay_view view = {0};

    if (request->type != FRAME_GET_ROOT && !frame_text(request, "path"))
        return error_config(err, "a copy needs a path");
    if (request->type == FRAME_CHANGES &&
        shares_find_overlay(frame_text(request, "path"), &view, err) < 0)
        return -1;
    struct transfer *transfer = task_create(sizeof(*transfer), run_transfer);
    if (!transfer)
        return error_host(err, "the guest has too many commands and connections");

    pid_t worker = fork();
    if (worker == 0)
        _exit(run_worker(channel->fd, request, &view));
    if (worker < 0) {
        transfer->task.is_finished = true;
        return error_host(err, "the guest cannot start another process: %m");
    }
    transfer->task.child = worker;
    transfer->channel = channel_take(channel);
    return 0;
}
