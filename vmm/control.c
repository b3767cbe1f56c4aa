/* The control thread's loop: signals, deadlines, the other threads' requests, and the end. */
#include "base/io.h"
#include "vmm/arch/arch.h"
#include "vmm/fatal.h"
#include "vmm/monitor.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

/* How long the end waits for a disk that does not answer. Its data stays in the host's cache. */
#define FLUSH_WAIT_NS (30 * NS_PER_S)

enum event_source {
    SOURCE_THREADS,
    SOURCE_SIGNALS,
    SOURCE_OWNER,
    SOURCE_API,
    SOURCES
};

static const int taken_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGWINCH};
/* Each of these would otherwise kill or stop the process where a call can simply fail. */
static const int ignored_signals[] = {SIGPIPE, SIGXFSZ, SIGTTIN, SIGTTOU};

static void end(struct monitor *monitor, enum ending ending)
{
    if (monitor->ending == ENDING_NONE)
        monitor->ending = ending;
}

void control_fail(struct monitor *monitor, const struct error *err)
{
    static const enum ending endings[] = {[ERROR_HOST] = ENDING_HOST_ERROR,
                                          [ERROR_CONFIG] = ENDING_BAD_CONFIG,
                                          [ERROR_ARGUMENTS] = ENDING_BAD_ARGUMENTS};

    monitor->ending = endings[err->kind];
    monitor->failure = *err;
}

static _Noreturn void clean_up_and_exit(struct monitor *monitor)
{
    if (monitor->machine)
        machine_unlink_sockets(monitor->machine);
    if (monitor->api)
        unlinkat(AT_FDCWD, monitor->config->api_socket, 0);

    /* Before the exit, in which KVM takes many milliseconds to tear the guest down. */
    int exit_code = report_ending(monitor);
    streams_restore(&monitor->streams);
    _exit(exit_code);
}

/* A thread is broken, so nothing is asked of any: no pause, and no flush. */
static void finish_if_fatal(void *context)
{
    struct monitor *monitor = context;
    const char *message;
    enum ending ending = fatal_ending(&message);

    if (ending == ENDING_NONE)
        return;
    monitor->ending = ending;
    error_set(&monitor->failure, ERROR_HOST, "%s", message);
    clean_up_and_exit(monitor);
}

static int watch(struct monitor *monitor, int operation, int fd, enum event_source source)
{
    /* The API is served only from the outer loop, so it must not wake the inner waits again. */
    struct epoll_event event = {EPOLLIN | (source == SOURCE_API ? EPOLLONESHOT : 0),
                                {.u32 = source}};

    return epoll_ctl(monitor->epoll_fd, operation, fd, &event);
}

static int take_signals(void)
{
    sigset_t taken;

    for (size_t i = 0; i < ARRAY_SIZE(ignored_signals); i++)
        signal(ignored_signals[i], SIG_IGN);
    sigemptyset(&taken);
    for (size_t i = 0; i < ARRAY_SIZE(taken_signals); i++)
        sigaddset(&taken, taken_signals[i]);

    /* Whatever mask was inherited, every thread starts from this one. */
    sigset_t blocked = taken;
    sigaddset(&blocked, KICK_SIGNAL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    return signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
}

int control_open(struct monitor *monitor, struct error *err)
{
    if (!getauxval(AT_SYSINFO_EHDR))
        return error_host(err, "this host has no vDSO, and the jailed monitor has no other clock; "
                               "boot the host without vdso=0");
    monitor->timeout_ns = monitor->power_button_ns = monitor->probe_warning_ns = NEVER_NS;
    monitor->metrics_ns = monitor->brake_ns = NEVER_NS;
    monitor->signal_fd = take_signals();
    monitor->control_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    monitor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (monitor->signal_fd < 0 || monitor->control_fd < 0 || monitor->epoll_fd < 0 ||
        watch(monitor, EPOLL_CTL_ADD, monitor->signal_fd, SOURCE_SIGNALS) < 0 ||
        watch(monitor, EPOLL_CTL_ADD, monitor->control_fd, SOURCE_THREADS) < 0)
        return error_host(err, "cannot set up the control thread: %m; raise ulimit -n");
    fatal_install(monitor->control_fd, finish_if_fatal, monitor);
    return 0;
}

int control_watch_clients(struct monitor *monitor, struct error *err)
{
    int owner_fd = monitor->config->owner_fd;

    if (monitor->api && watch(monitor, EPOLL_CTL_ADD, api_fd(monitor->api), SOURCE_API) < 0)
        return error_host(err, "cannot watch the API socket: %m");
    if (owner_fd < 0)
        return 0;
    /* A copy, since the jail closes what was inherited. */
    monitor->owner_fd = fcntl(owner_fd, F_DUPFD_CLOEXEC, 0);
    if (monitor->owner_fd < 0 || watch(monitor, EPOLL_CTL_ADD, monitor->owner_fd, SOURCE_OWNER) < 0)
        return error_config(err, "cannot watch --owner-fd %d: %m; pass the read end of a pipe",
                            owner_fd);
    return 0;
}

void control_follow_terminal(struct monitor *monitor)
{
    uint16_t columns, rows;

    if (streams_terminal_size(&monitor->streams, &columns, &rows))
        console_resize(monitor->machine->console, columns, rows);
}

static void on_signal(struct monitor *monitor)
{
    struct signalfd_siginfo info;

    if (read(monitor->signal_fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGWINCH)
        control_follow_terminal(monitor);
    else
        end(monitor, ENDING_STOPPED);
}

static void on_owner(struct monitor *monitor)
{
    char ignored[64];

    if (read(monitor->owner_fd, ignored, sizeof(ignored)) > 0)
        return;
    watch(monitor, EPOLL_CTL_DEL, monitor->owner_fd, SOURCE_OWNER);
    end(monitor, ENDING_STOPPED);
}

static void on_threads(struct monitor *monitor)
{
    struct machine *machine = monitor->machine;
    struct error err;

    read_full(monitor->control_fd, &(eventfd_t){0}, sizeof(eventfd_t));
    finish_if_fatal(monitor);
    if (!machine)
        return;
    if (arch_serve_routes(machine, &err) < 0)
        control_fail(monitor, &err);
    report_device_news(monitor);
    end(monitor, machine->ending);
    if (machine->console && console_stop_requested(machine->console))
        end(monitor, ENDING_STOPPED);
}

static bool has_passed(uint64_t *deadline_ns, uint64_t now_ns)
{
    if (now_ns < *deadline_ns)
        return false;
    *deadline_ns = NEVER_NS;
    return true;
}

static void on_deadlines(struct monitor *monitor)
{
    uint64_t now_ns = monotonic_ns();

    if (has_passed(&monitor->timeout_ns, now_ns))
        end(monitor, ENDING_TIMEOUT);
    if (has_passed(&monitor->probe_warning_ns, now_ns))
        report_nothing_probed(LOG_WARNING);
    if (has_passed(&monitor->metrics_ns, now_ns))
        report_metrics_regularly(monitor);
    if (has_passed(&monitor->brake_ns, now_ns))
        live_memory_brake(monitor);
    if (has_passed(&monitor->power_button_ns, now_ns) && monitor->ending == ENDING_NONE) {
        log_warning(
            "the guest did not shut down by itself (%s); stopping it with its disks flushed",
            monitor->machine->entry.has_power_button ? "it ignored the power button"
                                                     : "it has no power button");
        end(monitor, ENDING_STOPPED);
    }
}

static uint64_t next_deadline_ns(const struct monitor *monitor)
{
    return min_u64(min_u64(monitor->timeout_ns, min_u64(monitor->metrics_ns, monitor->brake_ns)),
                   min_u64(monitor->power_button_ns, monitor->probe_warning_ns));
}

/* Sleeps until something happens or `until_ns`, and deals with all of it but the API. */
static void wait_once(struct monitor *monitor, uint64_t until_ns)
{
    struct epoll_event events[SOURCES];
    uint64_t deadline_ns = min_u64(until_ns, next_deadline_ns(monitor));
    int timeout_ms = deadline_ns == NEVER_NS ? -1 : ms_until(deadline_ns, monotonic_ns());
    int count = epoll_pwait(monitor->epoll_fd, events, SOURCES, timeout_ms, NULL);

    for (int i = 0; i < count; i++) {
        if (events[i].data.u32 == SOURCE_THREADS)
            on_threads(monitor);
        else if (events[i].data.u32 == SOURCE_SIGNALS)
            on_signal(monitor);
        else if (events[i].data.u32 == SOURCE_OWNER)
            on_owner(monitor);
        else
            monitor->api_ready = true;
    }
    on_deadlines(monitor);
}

static bool vcpus_settled(struct machine *machine)
{
    for_each_vcpu (vcpu, machine)
        if (!vcpu_settled(vcpu))
            return false;
    return true;
}

static bool devices_settled(struct machine *machine)
{
    for_each_device (device, machine)
        if (!virtio_device_settled(device->virtio))
            return false;
    return true;
}

/* With a deadline, gives up then. Without one, gives up if the monitor is to end. */
static bool wait_for(struct monitor *monitor, bool (*settled)(struct machine *), uint64_t until_ns)
{
    while (!settled(monitor->machine)) {
        if (until_ns == NEVER_NS ? monitor->ending != ENDING_NONE : monotonic_ns() >= until_ns)
            return false;
        wait_once(monitor, until_ns);
    }
    /* What happened before must be told before the caller answers its client. */
    report_device_news(monitor);
    return true;
}

/* vCPUs first: one may be waiting for a device's reset, or for this thread to route a pin. */
static bool pause_all(struct monitor *monitor, enum virtio_run_state device_state,
                      uint64_t until_ns)
{
    if (monitor->state == GUEST_RUNNING)
        for_each_vcpu (vcpu, monitor->machine)
            vcpu_request_pause(vcpu);
    monitor->state = GUEST_PAUSED;

    bool vcpus_paused = wait_for(monitor, vcpus_settled, until_ns);
    for_each_device (device, monitor->machine)
        virtio_device_request(device->virtio, device_state);
    return wait_for(monitor, devices_settled, until_ns) && vcpus_paused;
}

void control_pause(struct monitor *monitor, enum virtio_run_state device_state)
{
    if (!pause_all(monitor, device_state, NEVER_NS))
        control_finish(monitor);
}

void control_wait_for_devices(struct monitor *monitor)
{
    if (!wait_for(monitor, devices_settled, NEVER_NS))
        control_finish(monitor);
}

void control_resume(struct monitor *monitor)
{
    monitor->brake = (struct brake){0};
    for_each_device (device, monitor->machine)
        virtio_device_request(device->virtio, VIRTIO_RUNNING);
    for_each_vcpu (vcpu, monitor->machine)
        vcpu_request_run(vcpu);
    monitor->state = GUEST_RUNNING;
}

static void stop_guest(struct monitor *monitor)
{
    struct error err;

    pause_all(monitor, VIRTIO_FLUSHED, monotonic_ns() + FLUSH_WAIT_NS);
    for (unsigned i = 0; i < monitor->config->drive_count; i++) {
        struct virtio_device *disk = monitor->machine->devices[i].virtio;

        if (!monitor->config->drives[i].block.read_only && !virtio_device_settled(disk))
            block_note_write_error(disk, ETIMEDOUT);
    }
    report_device_news(monitor);
    if (machine_check_flush(monitor->machine, &err) == 0)
        return;
    if (report_exit_code(monitor->ending) == 0)
        control_fail(monitor, &err);
    else
        log_error("%s", err.message);
}

void control_finish(struct monitor *monitor)
{
    if (monitor->state != GUEST_NOT_STARTED)
        stop_guest(monitor);
    clean_up_and_exit(monitor);
}

void control_loop(struct monitor *monitor)
{
    while (monitor->ending == ENDING_NONE) {
        uint64_t api_due_ns = monitor->api ? api_deadline_ns(monitor->api) : NEVER_NS;

        if (!monitor->api_ready)
            wait_once(monitor, api_due_ns);
        if (monitor->ending == ENDING_NONE &&
            (monitor->api_ready || monotonic_ns() >= api_due_ns)) {
            monitor->api_ready = false;
            api_serve(monitor->api);
            watch(monitor, EPOLL_CTL_MOD, api_fd(monitor->api), SOURCE_API);
        }
    }
    control_finish(monitor);
}
