#include "host/lib/guest.h"

#include "host/common/deadline.h"
#include "host/common/endings.h"
#include "host/common/registry.h"
#include "host/common/sleeper_files.h"
#include "host/lib/cancel.h"
#include "host/lib/guest_config.h"
#include "host/lib/revival.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

thimble_guest *guest_new(int fd, const char *name, struct error *err)
{
    thimble_guest *guest = calloc(1, sizeof(*guest));

    if (!guest) {
        close(fd);
        error_memory(err);
        return NULL;
    }
    guest->fd = fd;
    guest->keeper_fd = -1;
    snprintf(guest->name, sizeof(guest->name), "%s", name);
    return guest;
}

static thimble_guest *open_guest(const char *name, struct error *err)
{
    if (check_guest_name(name, err) < 0)
        return NULL;

    AUTO_CLOSE int registry_fd = registry_open(true, err);
    if (registry_fd < 0)
        return NULL;

    /* First, since the directory may be swept up as soon as the keeper is gone. */
    bool keeps_writes = registry_has_file(registry_fd, name, REGISTRY_KEEPS_WRITES);
    int fd = revival_connect(registry_fd, name, err);
    thimble_guest *guest = fd < 0 ? NULL : guest_new(fd, name, err);
    if (guest) {
        guest->keeps_writes = keeps_writes;
        guest->may_lack_secrets = registry_has_file(registry_fd, name, SLEEPER_LACKS_SECRETS);
    }
    return guest;
}

thimble_guest *thimble_open(const char *name, struct thimble_error *error)
{
    struct error err;
    thimble_guest *guest = open_guest(name, &err);

    if (!guest)
        error_export(&err, error);
    return guest;
}

const char *thimble_name(const thimble_guest *guest)
{
    return guest->name;
}

const char *thimble_warning(const thimble_guest *guest, size_t index)
{
    return index < GUEST_WARNINGS_MAX && guest->warnings[index][0] ? guest->warnings[index] : NULL;
}

int thimble_fd(const thimble_guest *guest)
{
    return guest->fd;
}

/* The message stays in the socket, for every thread and every later call. */
static bool await_end(const thimble_guest *guest, uint64_t deadline_ns, struct thimble_end *end)
{
    struct control_message message;

    if (!readable_by(guest->fd, deadline_ns))
        return false;
    if (control_receive(guest->fd, &message, MSG_PEEK | MSG_DONTWAIT) > 0)
        control_read_end(&message.frame, end);
    else
        *end = (struct thimble_end){THIMBLE_END_ERROR, ENDING_KEEPER_KILLED};
    return true;
}

int thimble_wait(thimble_guest *guest, int timeout_ms, struct thimble_end *end,
                 struct thimble_error *error)
{
    struct thimble_end ignored;

    (void)error;
    return await_end(guest, deadline_of_timeout(timeout_ms), end ? end : &ignored);
}

static int find_last_end(const char *name, struct thimble_end *end, struct error *err)
{
    AUTO_CLOSE int registry_fd = check_guest_name(name, err) < 0 ? -1 : registry_open(false, err);

    if (registry_fd < 0)
        return -1;
    if (!endings_find(registry_fd, name, end))
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND, "no guest named %s has ended lately",
                           name);
    return 0;
}

int thimble_last_end(const char *name, struct thimble_end *end, struct thimble_error *error)
{
    struct thimble_end ignored;
    struct error err;

    return find_last_end(name, end ? end : &ignored, &err) < 0 ? error_export(&err, error) : 0;
}

int guest_explain(const thimble_guest *guest, uint64_t deadline_ns, struct error *err)
{
    struct thimble_end end;

    if (!await_end(guest, deadline_ns, &end))
        return -1;
    return error_coded(
        err, end.reason == THIMBLE_END_TIMEOUT ? THIMBLE_ERROR_TIMEOUT : THIMBLE_ERROR_ENDED, "%s",
        end.message);
}

int guest_call(const thimble_guest *guest, struct wire_buffer *request, uint64_t deadline_ns,
               struct control_message *answer, struct error *err)
{
    return guest_call_with(guest, request, -1, deadline_ns, answer, err);
}

static bool needs_secrets(const struct wire_buffer *request)
{
    int type = request->failed ? 0 : (int)buffered_frame(request).type;

    return type == CONTROL_ATTACH || type == CONTROL_RESUME || type == CONTROL_WAKE ||
           type == CONTROL_SNAPSHOT || type == CONTROL_FORK || type == CONTROL_SET_RULES;
}

int guest_call_with(const thimble_guest *guest, struct wire_buffer *request, int request_fd,
                    uint64_t deadline_ns, struct control_message *answer, struct error *err)
{
    int pair[2];

    if (guest->may_lack_secrets && needs_secrets(request) &&
        revival_supply_secrets(guest, err) < 0) {
        wire_buffer_free(request);
        return -1;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        wire_buffer_free(request);
        return error_host(err, "cannot create a socket: %m");
    }
    AUTO_CLOSE int fd = pair[0];
    int sent =
        control_send(guest->fd, request, (int[]){pair[1], request_fd}, request_fd < 0 ? 1 : 2, 0);
    close_fd(&pair[1]);
    if (sent < 0 && errno != EPIPE && errno != ECONNRESET)
        return error_host(err, "cannot reach guest %s: %m", guest->name);
    if (cancel_await(fd, deadline_ns, err) < 0)
        return -1;
    if (deadline_ns != NEVER_NS && !readable_by(fd, deadline_ns))
        return error_busy(err, "guest %s is busy", guest->name);

    int received = control_receive(fd, answer, 0);
    if (received < 0)
        return error_host(err, "cannot hear from guest %s: %m", guest->name);
    if (received == 0) {
        error_set(err, ERROR_HOST, "the keeper of guest %s dropped the request", guest->name);
        return guest_explain(guest, deadline_after(EXPLANATION_TIMEOUT_MS), err);
    }
    return control_check_answer(&answer->frame, err) < 0 ? -1 : take_fd(&fd);
}

static int send_request(const thimble_guest *guest, struct wire_buffer *request,
                        struct thimble_error *error)
{
    struct control_message answer;
    struct error err;
    AUTO_CLOSE int fd = guest_call(guest, request, NEVER_NS, &answer, &err);

    return fd < 0 ? error_export(&err, error) : 0;
}

static int send_bare_request(const thimble_guest *guest, enum control_type type,
                             struct thimble_error *error)
{
    struct wire_buffer request = {0};

    control_begin(&request, type);
    return send_request(guest, &request, error);
}

int thimble_pause(thimble_guest *guest, struct thimble_error *error)
{
    return send_bare_request(guest, CONTROL_PAUSE, error);
}

int thimble_resume(thimble_guest *guest, struct thimble_error *error)
{
    return send_bare_request(guest, CONTROL_RESUME, error);
}

int thimble_sleep(thimble_guest *guest, struct thimble_error *error)
{
    return send_bare_request(guest, CONTROL_SLEEP, error);
}

int thimble_wake(thimble_guest *guest, struct thimble_error *error)
{
    return send_bare_request(guest, CONTROL_WAKE, error);
}

int thimble_snapshot(thimble_guest *guest, const char *directory, unsigned flags,
                     struct thimble_error *error)
{
    struct wire_buffer request = {0};
    char path[PATH_MAX];
    struct error err;

    if (flags & ~THIMBLE_SNAPSHOT_DIFF ? error_config(&err, "unknown flags %#x", flags)
                                       : path_absolute(directory, NULL, path, &err))
        return error_export(&err, error);
    control_begin(&request, CONTROL_SNAPSHOT);
    wire_add_text(&request, "path", path);
    wire_add_text(&request, "diff", flags & THIMBLE_SNAPSHOT_DIFF ? "1" : NULL);
    return send_request(guest, &request, error);
}

int guest_request_stop(const thimble_guest *guest, bool lazy, struct error *err)
{
    struct wire_buffer request = {0};

    control_begin(&request, CONTROL_STOP);
    wire_add_text(&request, "lazy", lazy ? "1" : NULL);
    if (control_send(guest->fd, &request, NULL, 0, 0) < 0 && errno != EPIPE && errno != ECONNRESET)
        return error_host(err, "cannot reach guest %s: %m", guest->name);
    return 0;
}

static bool sleeps_on(const thimble_guest *guest)
{
    struct error ignored;
    AUTO_CLOSE int registry_fd = registry_open(false, &ignored);

    return registry_fd >= 0 && registry_has_file(registry_fd, guest->name, SLEEPER_MARK);
}

int guest_await_stop(const thimble_guest *guest, struct error *err)
{
    struct control_message end;
    bool answered = control_receive(guest->fd, &end, MSG_PEEK) > 0;

    if (!answered && sleeps_on(guest))
        return error_host(err, "guest %s sleeps on, because its keeper was killed; stop it again",
                          guest->name);
    if (!answered && guest->keeps_writes)
        return error_host(err,
                          "the disks of guest %s were not written out, because its keeper was "
                          "killed; what the guest had not synced is lost",
                          guest->name);
    if (!answered || !frame_text(&end.frame, "unwritten"))
        return 0;

    const char *loss = frame_text(&end.frame, "loss");
    if (loss)
        return error_coded(err, frame_number(&end.frame, "code", THIMBLE_ERROR_HOST), "%s", loss);
    return error_guest(
        err, "guest %s ended without writing out its disks, so its last writes may be lost",
        guest->name);
}

static int stop_guest(const thimble_guest *guest, bool lazy, struct error *err)
{
    return guest_request_stop(guest, lazy, err) < 0 ? -1 : guest_await_stop(guest, err);
}

int thimble_stop(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;

    return stop_guest(guest, false, &err) < 0 ? error_export(&err, error) : 0;
}

static bool ends_with_handle(const thimble_guest *guest)
{
    return guest->owner && guest->creator == getpid();
}

void thimble_close(thimble_guest *guest)
{
    siginfo_t info;

    if (!guest)
        return;
    /* Unlike close(), this also reaches past the copies that fork() has made. */
    if (ends_with_handle(guest))
        shutdown(guest->fd, SHUT_RDWR);
    close(guest->fd);
    if (guest->keeper_fd >= 0)
        (void)TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)guest->keeper_fd, &info, WEXITED));
    close_fd(&guest->keeper_fd);
    free(guest);
}

int thimble_abandon(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;

    if (!guest)
        return 0;

    int result = ends_with_handle(guest) ? stop_guest(guest, true, &err) : 0;
    close_fd(&guest->keeper_fd);
    thimble_close(guest);
    return result < 0 ? error_export(&err, error) : 0;
}

int guest_attach(const thimble_guest *guest, uint64_t deadline_ns, struct attachment *attachment,
                 struct error *err)
{
    struct wire_buffer request = {0};
    struct control_message answer;

    control_begin(&request, CONTROL_ATTACH);
    *attachment = (struct attachment){.fd = -1, .creator = getpid()};
    attachment->token_fd = guest_call(guest, &request, deadline_ns, &answer, err);
    if (attachment->token_fd < 0)
        return -1;

    AUTO_CLOSE int defaults_fd = answer.fds[1];
    attachment->fd = answer.fds[0];
    attachment->greeting = frame_text(&answer.frame, "greeting") != NULL;
    attachment->deadline_ns = frame_number(&answer.frame, "deadline_ns", NEVER_NS);
    attachment->copy_limit_bytes = frame_number(&answer.frame, "copy_limit_bytes", 0);
    attachment->relayed_since_ns = frame_text(&answer.frame, "relayed") ? monotonic_ns() : 0;
    attachment->wants_notes = frame_text(&answer.frame, "notes") != NULL;
    return frame_from_file(defaults_fd, CONTROL_DEFAULTS, &attachment->defaults,
                           &attachment->storage, err);
}

void attachment_close(struct attachment *attachment)
{
    /* A copy that fork() has made would keep the command alive, and the guest awake. */
    if (attachment->fd >= 0 && attachment->creator == getpid()) {
        shutdown(attachment->fd, SHUT_RDWR);
        shutdown(attachment->token_fd, SHUT_RDWR);
    }
    close_fd(&attachment->fd);
    close_fd(&attachment->token_fd);
    free(attachment->storage);
    attachment->storage = NULL;
}
