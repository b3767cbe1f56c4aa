#include "host/keeper/keeper_process.h"

#include "host/common/keeper_protocol.h"
#include "host/common/spawn.h"
#include "host/keeper/template_cache.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

int keeper_read_request(struct guest_plan *plan, struct keeper_files *files, struct error *err)
{
    static char *storage; /* The settings point into it for good. */
    struct frame frame;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &frame, &storage, err) < 0)
        return error_prefix(err, "thimble-keeper is for libthimble to run");
    if (settings_read(&frame, &plan->settings, err) < 0)
        return -1;

    uint64_t flags = frame_number(&frame, "start_flags", 0);
    plan->detached = flags & THIMBLE_START_DETACHED;
    plan->one_shot = flags & THIMBLE_START_ONE_SHOT;
    plan->parent = frame_text(&frame, "parent");
    plan->source = plan->settings.from ? plan->settings.from : plan->settings.rootfs;
    plan->source = plan->settings.image ? plan->settings.image : plan->source;
    plan->origin = plan->settings.from ? ORIGIN_SNAPSHOT : ORIGIN_BOOT;
    if (plan->parent) {
        plan->origin = ORIGIN_FORK;
        plan->source = frame_text(&frame, "source");
    }
    plan->task = (enum keeper_task)frame_number(&frame, CONTROL_TASK_KEY, KEEPER_TASK_START);
    if (plan->task == KEEPER_TASK_RECEIVE)
        plan->origin = ORIGIN_MIGRATION;
    files->progress_fd = frame_text(&frame, "progress") ? KEEPER_FD_PROGRESS : -1;
    files->rootfs_fd = frame_text(&frame, "rootfs_fd") ? KEEPER_FD_ROOTFS : -1;
    files->events_fd = plan->settings.events ? KEEPER_FD_EVENTS : -1;
    if (plan->one_shot && plan->settings.idle_sleep_ms)
        return error_config(err, "a guest made for one command cannot sleep; leave out "
                                 "--idle-sleep, or use `thimble start`");
    if (plan->settings.trace && plan->settings.idle_sleep_ms)
        return error_config(err, TRACE_FORBIDS_SLEEP "; leave out --idle-sleep or --trace");
    if (plan->settings.trace_limit_bytes && !plan->settings.trace)
        return error_config(err, "--trace-limit needs a trace; add --trace FILE");
    return plan_choose_name(plan, err);
}

/* The keeper will change its directory before it, thimble-image or skopeo reads these. */
static int fix_directories(struct error *err)
{
    static const char *const variables[] = {"THIMBLE_STATE_DIR", TEMPLATE_DIR_VARIABLE,
                                            "XDG_CACHE_HOME",    "REGISTRY_AUTH_FILE",
                                            "DOCKER_CONFIG",     "SSL_CERT_FILE"};
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *chosen = getenv(variables[i]);

        if (!chosen || !chosen[0] || chosen[0] == '/')
            continue;
        if (path_absolute(chosen, NULL, path, err) < 0)
            return -1;
        if (setenv(variables[i], path, 1) < 0)
            return error_memory(err);
    }
    return 0;
}

int keeper_settle(bool detached, struct error *err)
{
    static const int taken[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
    pid_t child = detached ? fork() : 0;
    struct rlimit files;
    sigset_t signals;

    if (child < 0)
        return spawn_failure("the guest's keeper", err);
    if (child > 0)
        _exit(0);

    umask(0077);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
        sigaddset(&signals, taken[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (fix_directories(err) < 0)
        return -1;

    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return fd < 0 ? error_host(err, "cannot start the guest's keeper: %m") : fd;
}
