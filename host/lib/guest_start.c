/* Starts a guest: hands the configuration to a new keeper, and waits for its answer. */
#include "host/lib/guest_start.h"

#include "host/common/spawn.h"
#include "host/lib/cancel.h"
#include "host/lib/guest_config.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define KEEPER_PATH "libexec/thimble/thimble-keeper"

/* Opened here, not by the keeper, so that /dev/stderr and /dev/fd/N mean the caller's. */
static int open_log(const char *path, int *fd, struct error *err)
{
    if (!path)
        return 0;
    *fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, 0600);
    if (*fd < 0 && errno == ENXIO)
        return error_config(err, "nothing reads %s; start its reader first", path);
    return *fd < 0 ? error_config(err, "cannot write to %s: %m", path) : 0;
}

/* Likewise for a root that is a descriptor of the caller's, as `<(docker export …)` gives. */
static int open_callers_root(const char *path, int *fd, struct error *err)
{
    static const char *const prefixes[] = {"/dev/fd/", "/dev/stdin", "/proc/self/fd/"};
    struct stat info;

    if (!path || stat(path, &info) < 0)
        return 0;
    bool is_callers = S_ISFIFO(info.st_mode);
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        is_callers |= skip_prefix(path, prefixes[i]) != NULL;
    if (is_callers && (*fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC)) < 0)
        return error_config(err, "cannot read %s: %m", path);
    return 0;
}

/* A guest must wake without its logs, if need be. A descriptor's name would now mean another. */
static void reopen_log(const char *path, int *fd)
{
    struct error ignored;

    if (path && !skip_prefix(path, "/dev/std") && !skip_prefix(path, "/dev/fd/") &&
        !skip_prefix(path, "/dev/tty") && !skip_prefix(path, "/dev/pts/") &&
        !skip_prefix(path, "/proc/"))
        open_log(path, fd, &ignored);
}

static int open_named_files(const struct settings *settings, enum keeper_task task, int *fds,
                            struct error *err)
{
    if (task == KEEPER_TASK_REVIVE) {
        reopen_log(settings->events, &fds[KEEPER_FD_EVENTS]);
        reopen_log(settings->console, &fds[KEEPER_FD_CONSOLE]);
        return 0;
    }
    if (open_log(settings->events, &fds[KEEPER_FD_EVENTS], err) < 0 ||
        open_log(settings->console, &fds[KEEPER_FD_CONSOLE], err) < 0)
        return -1;
    return open_callers_root(settings->rootfs, &fds[KEEPER_FD_ROOTFS], err);
}

/* Fills the descriptors from KEEPER_FD_SETTINGS on, all but the caller's own one for progress. */
static int open_keeper_files(const thimble_config *config, unsigned flags, int *fds,
                             struct error *err)
{
    struct frame options = config ? buffered_frame(&config->settings) : (struct frame){0};
    enum keeper_task task = config ? config->task : KEEPER_TASK_START;
    struct wire_buffer buffer = {0};
    struct settings settings;

    if (config && config->settings.failed)
        return error_memory(err);
    bool failed = settings_read(&options, &settings, err) < 0 ||
                  open_named_files(&settings, task, fds, err) < 0;
    settings_free(&settings);
    if (failed)
        return -1;

    control_begin(&buffer, CONTROL_SETTINGS);
    add_fields(&buffer, &options);
    wire_add_number(&buffer, "start_flags", flags);
    wire_add_number(&buffer, CONTROL_TASK_KEY, task);
    wire_add_text(&buffer, "progress", config && config->progress_fd >= 0 ? "1" : NULL);
    wire_add_text(&buffer, "rootfs_fd", fds[KEEPER_FD_ROOTFS] >= 0 ? "1" : NULL);
    fds[KEEPER_FD_SETTINGS] = frame_to_file(&buffer, err);
    wire_buffer_free(&buffer);
    return fds[KEEPER_FD_SETTINGS] < 0 ? -1 : 0;
}

static pid_t spawn_keeper(const thimble_config *config, unsigned flags, int handle_fd,
                          struct error *err)
{
    int fds[KEEPER_FD_COUNT];
    char path[PATH_MAX];
    pid_t pid = -1;

    memset(fds, -1, sizeof(fds));
    if (open_keeper_files(config, flags, fds, err) == 0 &&
        installed_path(KEEPER_PATH, path, err) == 0) {
        if (config && config->task == KEEPER_TASK_RECEIVE)
            memcpy(fds, config->stream_fds, sizeof(config->stream_fds));
        fds[KEEPER_FD_HANDLE] = handle_fd;
        fds[KEEPER_FD_PROGRESS] = config ? config->progress_fd : -1;
        pid = spawn_program(&(struct spawn){.argv = (const char *[]){path, NULL},
                                            .fds = fds,
                                            .fd_count = KEEPER_FD_COUNT,
                                            .new_session = true},
                            err);
    }
    close_fd(&fds[KEEPER_FD_SETTINGS]);
    close_fd(&fds[KEEPER_FD_EVENTS]);
    close_fd(&fds[KEEPER_FD_CONSOLE]);
    close_fd(&fds[KEEPER_FD_ROOTFS]);
    return pid;
}

int guest_await_start(thimble_guest *guest, struct error *err)
{
    struct control_message answer;

    if (cancel_await(guest->fd, NEVER_NS, err) < 0)
        return -1;
    if (control_receive(guest->fd, &answer, 0) <= 0)
        return error_host(err, "the guest's keeper was killed before the guest started");
    if (control_check_answer(&answer.frame, err) < 0)
        return -1;

    const char *name = frame_text(&answer.frame, "name");
    if (name)
        text_sanitize(guest->name, sizeof(guest->name), name, strlen(name));
    guest->keeps_writes = frame_text(&answer.frame, "keeps_writes") != NULL;

    const char *warning = NULL;
    for (size_t i = 0;
         i < GUEST_WARNINGS_MAX && (warning = frame_next(&answer.frame, "warning", warning)); i++)
        text_sanitize(guest->warnings[i], sizeof(guest->warnings[i]), warning, strlen(warning));
    return 0;
}

thimble_guest *guest_begin_start(const thimble_config *config, unsigned flags, struct error *err)
{
    int pair[2];

    if (flags & ~(THIMBLE_START_DETACHED | THIMBLE_START_ONE_SHOT)) {
        error_set(err, ERROR_CONFIG, "unknown flags %#x", flags);
        return NULL;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        error_set(err, ERROR_HOST, "cannot create a socket: %m");
        return NULL;
    }
    thimble_guest *guest = guest_new(pair[0], "", err);
    pid_t pid = guest ? spawn_keeper(config, flags, pair[1], err) : -1;
    close(pair[1]);
    if (pid < 0) {
        thimble_close(guest);
        return NULL;
    }

    if (flags & THIMBLE_START_DETACHED) {
        /* The keeper goes on in a child of its own, which is nobody's to reap but init's. */
        (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    } else {
        guest->owner = true;
        guest->creator = getpid();
        guest->keeper_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    }
    return guest;
}

thimble_guest *thimble_start(const thimble_config *config, unsigned flags,
                             struct thimble_error *error)
{
    struct error err;
    thimble_guest *guest = guest_begin_start(config, flags, &err);

    if (guest && guest_await_start(guest, &err) == 0)
        return guest;
    /* The keeper may have answered just as the wait was cancelled, and would then stay. */
    if (guest && flags & THIMBLE_START_DETACHED && error_code(&err) == THIMBLE_ERROR_CANCELLED)
        thimble_stop(guest, NULL);
    thimble_close(guest);
    error_export(&err, error);
    return NULL;
}
