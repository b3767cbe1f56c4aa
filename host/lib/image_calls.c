/* Pulls, lists, removes and commits images. thimble-image does the work, as a child process. */
#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/image_reference.h"
#include "host/common/spawn.h"
#include "host/image/image.h"
#include "host/lib/cancel.h"
#include "host/lib/guest.h"
#include "host/lib/guest_copy.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

struct image_call {
    const char *action, *reference;
    int input_fd, base_fd, progress_fd; /* The caller's; each may be -1. */
    bool is_strict;

    pid_t pid;
    int process_fd, output_fd, verdict_fd;
};

static struct image_call call_of(const char *action, const char *reference, int progress_fd)
{
    return (struct image_call){
        action,          reference,       -1, -1, progress_fd, .process_fd = -1,
        .output_fd = -1, .verdict_fd = -1};
}

static void close_call(struct image_call *call)
{
    if (call->process_fd >= 0)
        syscall(SYS_pidfd_send_signal, call->process_fd, SIGKILL, NULL, 0);
    if (call->pid > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(call->pid, NULL, 0));
    close_fd(&call->process_fd);
    close_fd(&call->output_fd);
    close_fd(&call->verdict_fd);
}

#define AUTO_CALL __attribute__((cleanup(close_call)))

static int begin_call(struct image_call *call, struct error *err)
{
    char path[PATH_MAX], owner[sizeof("--owner=2147483647")];
    const char *argv[8] = {path, owner}, **next = argv + 2;
    int pair[2];

    snprintf(owner, sizeof(owner), "--owner=%d", getpid());
    if (call->progress_fd >= 0)
        *next++ = "--progress";
    if (call->is_strict)
        *next++ = "--strict";
    *next++ = "--";
    *next++ = call->action;
    *next = call->reference;
    if (installed_path(IMAGE_TOOL_PATH, path, err) < 0)
        return -1;
    call->output_fd = memfd_create("result", MFD_CLOEXEC);
    if (call->output_fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a descriptor: %m");

    AUTO_CLOSE int its_fd = pair[1];
    int fds[] = {
        call->input_fd, call->output_fd,
        call->progress_fd, [IMAGE_TOOL_FD_VERDICT] = its_fd, [IMAGE_TOOL_FD_BASE] = call->base_fd};
    call->verdict_fd = pair[0];
    call->pid = spawn_program(&(struct spawn){argv, fds, ARRAY_SIZE(fds)}, err);
    if (call->pid < 0)
        return -1;
    call->process_fd = (int)syscall(SYS_pidfd_open, call->pid, 0);
    return 0;
}

/* The exit status will not do: the caller may ignore SIGCHLD, or reap every child itself. */
static int await_verdict(const struct image_call *call, struct error *err)
{
    struct control_message verdict;

    if (cancel_await(call->verdict_fd, NEVER_NS, err) < 0)
        return -1;
    if (control_receive(call->verdict_fd, &verdict, 0) != 1)
        return error_host(err, IMAGE_TOOL_PATH " was killed; try again");
    return control_check_answer(&verdict.frame, err);
}

static char *await_result(const struct image_call *call, struct error *err)
{
    if (await_verdict(call, err) < 0)
        return NULL;

    off_t size_bytes = lseek(call->output_fd, 0, SEEK_END);
    char *text = size_bytes > 0 ? calloc(1, (size_t)size_bytes) : NULL;
    /* All but its line break. */
    if (text && pread_full(call->output_fd, text, (size_t)size_bytes - 1, 0) >= 0)
        return text;
    free(text);
    error_memory(err);
    return NULL;
}

static char *make_call(struct image_call given, struct thimble_error *error)
{
    AUTO_CALL struct image_call call = given;
    struct image_reference reference;
    struct error err;
    char *result = NULL;

    if ((!call.reference || image_reference_parse(call.reference, &reference, &err) == 0) &&
        begin_call(&call, &err) == 0)
        result = await_result(&call, &err);
    if (!result)
        error_export(&err, error);
    return result;
}

char *thimble_image_pull(const char *reference, int progress_fd, struct thimble_error *error)
{
    return make_call(call_of("pull", reference ?: "", progress_fd), error);
}

char *thimble_image_list(struct thimble_error *error)
{
    return make_call(call_of("ls", NULL, -1), error);
}

int thimble_image_remove(const char *reference, struct thimble_error *error)
{
    AUTO_FREE char *result = make_call(call_of("rm", reference ?: "", -1), error);

    return result ? 0 : -1;
}

static int refuse_frame(struct wire_link *link, const struct frame *frame, struct error *err)
{
    if (frame->type != FRAME_ERROR)
        return wire_blame(link, WIRE_PEER, error_host(err, "the guest broke the protocol"));
    frame_error(frame, err);
    if (strstr(err->message, UNKNOWN_REQUEST_TEXT))
        error_set(err, ERROR_HOST,
                  "the guest comes from an earlier release of Thimble, which cannot commit; copy "
                  "its files out with `thimble cp`");
    return wire_blame(link, WIRE_PEER, -1);
}

/* Passes the tar stream on unread: only the jailed unpacker parses it. */
static int pass_root_on(struct wire_link *link, const struct copy_request *request,
                        struct copy_totals *totals, struct error *err)
{
    uint64_t max_bytes = request->max_bytes ? request->max_bytes : COPY_DEFAULT_MAX_BYTES;
    struct frame_header header = wire_header(FRAME_GET_ROOT, 0);
    AUTO_FREE void *storage = malloc(WIRE_FRAME_BYTES);
    struct wire_link unpacker = {request->tar_fd};
    struct frame frame;

    if (!storage)
        return error_memory(err);
    if (wire_send_bytes(link, &header, sizeof(header), err) < 0)
        return -1;
    while (wire_receive(link, storage, &frame, err) == 0) {
        if (frame.type == FRAME_OK)
            return 0;
        if (frame.type != FRAME_DATA || frame.length == 0)
            return refuse_frame(link, &frame, err);
        totals->bytes += frame.length;
        if (totals->bytes > max_bytes)
            return error_config(err,
                                "the guest's files pass the limit of %" PRIu64 " bytes; remove "
                                "some, or start the guest with a larger --copy-limit",
                                max_bytes);
        if (wire_send_bytes(&unpacker, frame.payload, frame.length, err) < 0)
            return -1;
    }
    return -1;
}

/* Returns the image that the guest started from, whose settings no --env has touched. */
static int borrow_base(thimble_guest *guest, bool *is_strict, struct error *err)
{
    struct wire_buffer request = {0};
    struct control_message answer;

    control_begin(&request, CONTROL_ROOT_IMAGE);
    AUTO_CLOSE int fd = guest_call(guest, &request, NEVER_NS, &answer, err);
    if (fd < 0)
        return -1;
    *is_strict = frame_text(&answer.frame, "strict") != NULL;
    if (answer.fds[0] < 0)
        return error_host(err, "cannot get the guest's image; raise the limit on open files");
    return answer.fds[0];
}

/* Returns the socket on which the call wants the tar stream. */
static int begin_commit(thimble_guest *guest, struct image_call *call, struct error *err)
{
    struct image_reference reference;
    int pair[2];

    if (image_reference_parse(call->reference, &reference, err) < 0)
        return -1;
    if (reference.version[0] == '@')
        return error_config(err, "only a registry's image has a digest; write NAME or NAME:TAG");

    AUTO_CLOSE int base_fd = borrow_base(guest, &call->is_strict, err);
    if (base_fd < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");

    AUTO_CLOSE int our_fd = pair[0], its_fd = pair[1];
    call->input_fd = its_fd;
    call->base_fd = base_fd;
    return begin_call(call, err) < 0 ? -1 : take_fd(&our_fd);
}

char *thimble_commit(thimble_guest *guest, const char *reference, int progress_fd,
                     struct thimble_error *error)
{
    /* It is closed after the call is killed, or a failed stream might pass for a whole one. */
    AUTO_CLOSE int tar_fd = -1;
    AUTO_CALL struct image_call call = call_of("commit", reference ?: "", progress_fd);
    char *result = NULL;
    struct error err;

    tar_fd = begin_commit(guest, &call, &err);
    if (tar_fd >= 0) {
        struct copy_request request = {"/", .tar_fd = tar_fd};

        /* If the tool has given up, its reason is the better one. */
        if (copy_with_guest(guest, pass_root_on, false, request, error) < 0 &&
            !readable_by(call.verdict_fd, 0))
            return NULL;
        shutdown(tar_fd, SHUT_WR);
        result = await_result(&call, &err);
    }
    if (!result)
        error_export(&err, error);
    return result;
}
