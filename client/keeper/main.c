/* The keeper from its start to its end. libthimble runs it; see keeper.h. */
#include "client/common/endings.h"
#include "client/common/registry.h"
#include "client/common/spawn.h"
#include "client/keeper/agent.h"
#include "client/keeper/clients.h"
#include "client/keeper/forward.h"
#include "client/keeper/json.h"
#include "client/keeper/lifecycle.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

/* How long a leaving owner may have the CPU before the teardown starts. */
#define OWNER_EXIT_MS 100
/* It hangs up just before it exits, and then its parent has yet to hear of that. */
#define OWNER_REAP_MS 1

static int read_settings(struct keeper *keeper, char **storage, struct error *err)
{
    struct frame frame;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &frame, storage, err) < 0)
        return error_prefix(err, "thimble-keeper is for libthimble to run");
    close(KEEPER_FD_SETTINGS);

    uint64_t flags = frame_number(&frame, "start_flags", 0);
    keeper->detached = flags & THIMBLE_START_DETACHED;
    keeper->one_shot = flags & THIMBLE_START_ONE_SHOT;
    keeper->shows_progress = frame_text(&frame, "progress") != NULL;
    keeper->rootfs_fd = frame_text(&frame, "rootfs_fd") ? KEEPER_FD_ROOTFS : -1;
    return settings_read(&frame, &keeper->settings, err);
}

static int set_up_process(struct keeper *keeper, struct error *err)
{
    pid_t child = keeper->detached ? fork() : 0;
    struct rlimit files;
    sigset_t stopping;

    if (child < 0)
        return spawn_failure("the guest's keeper", err);
    if (child > 0)
        _exit(0);

    umask(0077);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGHUP);
    sigprocmask(SIG_BLOCK, &stopping, NULL);

    keeper->signal_fd = signalfd(-1, &stopping, SFD_CLOEXEC);
    keeper->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    keeper->reserve_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (keeper->signal_fd < 0 || keeper->epoll_fd < 0)
        return error_host(err, "cannot start the guest's keeper: %m");
    return 0;
}

static int choose_name(struct keeper *keeper, struct error *err)
{
    uint64_t number;

    if (keeper->settings.name) {
        snprintf(keeper->name, sizeof(keeper->name), "%s", keeper->settings.name);
        return 0;
    }
    if (getrandom(&number, sizeof(number), 0) != sizeof(number))
        return error_host(err, "cannot get random bytes: %m");
    snprintf(keeper->name, sizeof(keeper->name), "%012llx", (unsigned long long)(number >> 16));
    return 0;
}

/* Makes the guest's directory and enters it. */
static int register_guest(struct keeper *keeper, struct error *err)
{
    char path[PATH_MAX];

    if (choose_name(keeper, err) < 0 || state_directory(path, err) < 0)
        return -1;
    keeper->record = (struct record){keeper->settings.events ? KEEPER_FD_EVENTS : -1, keeper->name};
    /* thimble-image reads this too, and will be started elsewhere. */
    const char *chosen = getenv("THIMBLE_STATE_DIR");
    if (chosen && chosen[0])
        setenv("THIMBLE_STATE_DIR", path, 1);

    keeper->registry_fd = registry_open(true, err);
    if (keeper->registry_fd < 0)
        return -1;
    registry_sweep(keeper->registry_fd, NULL, NULL);
    keeper->directory_fd = registry_claim(keeper->registry_fd, keeper->name, err);
    if (keeper->directory_fd < 0)
        return -1;
    if (fchdir(keeper->directory_fd) < 0)
        return error_host(err, "cannot enter the guest's directory: %m");
    return clients_listen(keeper, err);
}

static void report_start(struct keeper *keeper)
{
    struct wire_buffer *answer = &keeper->start_answer;

    close(KEEPER_FD_PROGRESS);
    close(KEEPER_FD_ROOTFS);
    if (keeper->detached) {
        keeper->owner_fd = -1;
        close_fd(&keeper->spare_fd);
    }
    wire_add_text(answer, "name", keeper->name);
    wire_add_text(answer, "keeps_writes", disks_any_persistent(&keeper->disks) ? "1" : NULL);
    if (control_send(KEEPER_FD_HANDLE, answer, NULL, 0, 0) < 0 ||
        clients_add(keeper, KEEPER_FD_HANDLE) < 0)
        keeper_end(keeper, THIMBLE_END_STOPPED, "the guest's starter went away");
}

static void note_clock_step(struct keeper *keeper, struct watch *watch)
{
    uint64_t ticks;

    keeper->clock_is_stale |= read(watch->fd, &ticks, sizeof(ticks)) < 0 && errno == ECANCELED;
}

/* A timer that never expires, but is cancelled when the clock is set or the host resumes. */
static int watch_clock(struct keeper *keeper, struct error *err)
{
    int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

    keeper->clock = (struct watch){fd, note_clock_step};
    if (fd < 0 ||
        timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &(struct itimerspec){0},
                        NULL) < 0 ||
        keeper_watch(keeper, EPOLL_CTL_ADD, &keeper->clock, EPOLLIN) < 0)
        return error_host(err, "cannot watch the host's clock: %m");
    return 0;
}

static uint64_t idle_deadline(const struct keeper *keeper)
{
    uint64_t idle_ms = keeper->settings.idle_sleep_ms;

    if (!idle_ms || idle_ms > (NEVER_NS - keeper->idle_since_ns) / NS_PER_MS ||
        keeper->state != GUEST_RUNNING || clients_busy(keeper))
        return NEVER_NS;
    return keeper->idle_since_ns + idle_ms * NS_PER_MS;
}

static void end_by_failure(struct keeper *keeper, const struct error *err)
{
    int reason = keeper->monitor.end.reason;

    keeper_end(keeper, reason ? reason : THIMBLE_END_ERROR, "%s", err->message);
}

static void serve(struct keeper *keeper)
{
    while (!keeper->end.reason) {
        uint64_t sleep_at_ns = idle_deadline(keeper);
        struct epoll_event event;
        struct error err;

        if (keeper->clock_is_stale && keeper->state == GUEST_RUNNING) {
            keeper->clock_is_stale = false;
            agent_set_clock(keeper, &err);
        }

        int ready = keeper_await(keeper, keeper->epoll_fd, POLLIN, sleep_at_ns, &err);
        if (ready < 0) {
            end_by_failure(keeper, &err);
        } else if (ready > 0) {
            /* One at a time, since serving one may free another. */
            if (epoll_wait(keeper->epoll_fd, &event, 1, 0) == 1)
                ((struct watch *)event.data.ptr)->ready(keeper, event.data.ptr);
        } else if (deadline_passed(sleep_at_ns) && guest_sleep(keeper, &err) < 0) {
            record_event(&keeper->record, "sleep_failed",
                         json_pack("{so*}", "message", json_text(err.message)));
            keeper->idle_since_ns = monotonic_ns();
        }
    }
}

static void release_files(struct keeper *keeper)
{
    forwards_close(keeper);
    if (keeper->directory_fd >= 0 && (keeper->settings.name || !keeper->one_shot))
        endings_add(keeper->registry_fd, keeper->name, &keeper->end);
    if (keeper->directory_fd >= 0 && registry_release(keeper->registry_fd, keeper->name) == 0)
        close_fd(&keeper->directory_fd);
}

static void log_end(struct keeper *keeper)
{
    static const char *const reasons[] = {
        [THIMBLE_END_STOPPED] = "stopped", [THIMBLE_END_POWEROFF] = "poweroff",
        [THIMBLE_END_TIMEOUT] = "timeout", [THIMBLE_END_CRASH] = "crash",
        [THIMBLE_END_ERROR] = "error",
    };

    record_make_room(&keeper->record);
    record_event(&keeper->record, "end",
                 json_pack("{ss so*}", "reason", reasons[keeper->end.reason], "message",
                           json_text(keeper->end.message)));
}

/* With nothing to write out, a leaving owner hears of the end first and the monitor dies after. */
static bool tell_end_early(struct keeper *keeper)
{
    if (!keeper->lazy_stop || keeper->settings.events || disks_any_persistent(&keeper->disks) ||
        keeper->loss.message[0])
        return false;
    release_files(keeper);
    if (keeper->directory_fd >= 0)
        return false;
    close_fd(&keeper->monitor.directory_fd);
    clients_tell_end(keeper);
    poll_until(&(struct pollfd){.fd = keeper->owner_fd}, 1, deadline_after(OWNER_EXIT_MS));
    poll_until(NULL, 0, deadline_after(OWNER_REAP_MS));
    return true;
}

int main(void)
{
    static struct keeper keeper; /* Large, and mostly untouched. */
    static char *settings_storage;
    struct error err;

    keeper.directory_fd = keeper.spare_fd = keeper.listener.fd = -1;
    keeper.written.list_fd = keeper.written.memory_fd = -1;
    keeper.owner_fd = KEEPER_FD_HANDLE;
    keeper.deadline_ns = NEVER_NS;
    keeper.record.fd = -1;
    wire_begin(&keeper.start_answer, FRAME_OK);
    monitor_init(&keeper.monitor);
    network_init(&keeper.network);

    bool started = read_settings(&keeper, &settings_storage, &err) == 0 &&
                   set_up_process(&keeper, &err) == 0 && register_guest(&keeper, &err) == 0 &&
                   watch_clock(&keeper, &err) == 0 && guest_start(&keeper, &err) == 0;
    if (started) {
        report_start(&keeper);
        serve(&keeper);
    } else {
        end_by_failure(&keeper, &err);
    }

    bool told = tell_end_early(&keeper);
    guest_finish(&keeper);
    release_files(&keeper);
    log_end(&keeper);
    if (!told)
        clients_tell_end(&keeper);
    if (!started) {
        control_answer(KEEPER_FD_HANDLE, &err);
        fprintf(stderr, "%s\n", err.message);
    }
    return !started;
}
