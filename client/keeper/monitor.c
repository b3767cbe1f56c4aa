#include "client/keeper/monitor.h"

#include "base/default_kernel.h"
#include "base/io.h"
#include "base/unix_socket.h"
#include "client/common/files.h"
#include "client/common/spawn.h"
#include "client/image/image.h"
#include "client/keeper/json.h"
#include "client/keeper/keeper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MESSAGE_PREFIX "thimble-vmm: "

#define MONITOR_FD_EVENTS 3
#define MONITOR_FD_OWNER  4

#define EXIT_BAD_CONFIGURATION 152
#define EXIT_BAD_ARGUMENTS     153

#define START_TIMEOUT_MS  120000
#define STOP_TIMEOUT_MS   30000
#define CONSOLE_MAX_BYTES (8 * MIB)

void monitor_init(struct monitor *monitor)
{
    monitor->pid = 0;
    monitor->directory_fd = monitor->owner_fd = monitor->events_fd = -1;
    monitor->messages.fd = monitor->console.fd = -1;
    monitor->started = monitor->refused = false;
    monitor->end.reason = 0;
    monitor->event_bytes = 0;
}

int monitor_prepare(struct keeper *keeper, struct error *err)
{
    if (mkdir(MONITOR_DIRECTORY, 0700) < 0 ||
        (keeper->monitor.directory_fd = open_directory(AT_FDCWD, MONITOR_DIRECTORY)) < 0)
        return error_host(err, "cannot write to the state directory: %m");
    return 0;
}

int monitor_listen(uint32_t port, struct error *err)
{
    char path[64];

    snprintf(path, sizeof(path), MONITOR_DIRECTORY "/" MONITOR_VSOCK_SOCKET "_%u", port);
    return unix_listen(path, err);
}

/* What the guest may do, for the start event. The values of variables may be secrets. */
static json_t *describe_policy(const struct keeper *keeper)
{
    const struct settings *settings = &keeper->settings;

    return json_pack(
        "{ss s{so* so* sI sI sI so* so sI sI ss so so so so so*}}", "name", keeper->name, "policy",
        "rootfs", json_text(settings->rootfs), "from", json_text(settings->from), "cpus",
        (json_int_t)keeper->cpus, "memory_bytes", (json_int_t)keeper->memory_bytes, "scratch_bytes",
        (json_int_t)disks_scratch_bytes(&keeper->disks), "workspace",
        json_text(settings->workspace), "disk", json_texts(&settings->disks, ""), "timeout_ms",
        (json_int_t)settings->timeout_ms, "idle_sleep_ms", (json_int_t)settings->idle_sleep_ms,
        "net", settings->net ? settings->net : "none", "allow", json_texts(&settings->allow, ""),
        "dns", json_texts(&keeper->network.dns, ""), "forward", json_texts(&settings->forwards, ""),
        "env", json_texts(&settings->env, "="), "user", json_text(settings->user));
}

static int add_boot_arguments(const struct keeper *keeper, const char *monitor,
                              struct arguments *arguments, struct error *err)
{
    const char *kernel = keeper->settings.kernel;
    char path[PATH_MAX];

    if (!kernel && default_kernel_find(monitor, path, err) < 0)
        return -1;
    arguments_add_flag(arguments, "--kernel", kernel ? kernel : path);
    if (installed_path(IMAGE_INITRD_PATH, path, err) < 0)
        return -1;
    arguments_add_flag(arguments, "--initrd", path);
    arguments_add_flag(arguments, "--cmdline", keeper->settings.cmdline);
    return 0;
}

static int build_arguments(const struct keeper *keeper, const char *restore,
                           struct arguments *arguments, struct error *err)
{
    const struct settings *settings = &keeper->settings;
    char path[PATH_MAX];

    if (installed_path(MONITOR_PATH, path, err) < 0)
        return -1;
    arguments_add(arguments, "%s", path);
    arguments_add_flag(arguments, "--id", keeper->name);
    arguments_add_flag(arguments, "--restore", restore);
    if (!restore && add_boot_arguments(keeper, path, arguments, err) < 0)
        return -1;
    /* In a restore these hold the state to what its manifest claims. */
    arguments_add(arguments, "--cpus");
    arguments_add(arguments, "%" PRIu64, keeper->cpus);
    arguments_add(arguments, "--memory");
    arguments_add(arguments, "%" PRIu64 "K", keeper->memory_bytes / KIB);
    if (keeper->written.list_fd >= 0)
        arguments_add_flag(arguments, "--prefault",
                           fd_path(MONITOR_FD_DISKS + (int)keeper->disks.count).text);
    disks_add_arguments(&keeper->disks, arguments);
    network_add_arguments(keeper, arguments);
    arguments_add_flag(arguments, "--vsock", MONITOR_VSOCK_SOCKET);
    arguments_add_flag(arguments, "--events", fd_path(MONITOR_FD_EVENTS).text);
    arguments_add(arguments, "--owner-fd");
    arguments_add(arguments, "%d", MONITOR_FD_OWNER);
    arguments_add_flag(arguments, "--cgroup", settings->cgroup);
    arguments_add_flag(arguments, "--jail", settings->jail);
    if (!keeper->one_shot) {
        arguments_add_flag(arguments, "--api-sock", MONITOR_API_SOCKET);
        arguments_add_flag(arguments, "--allow-dir", ".");
    }
    if (settings->track_dirty_pages)
        arguments_add(arguments, "--track-dirty-pages");
    return arguments->failed ? error_memory(err) : 0;
}

static int spawn_process(struct keeper *keeper, const struct arguments *arguments,
                         struct error *err)
{
    struct monitor *monitor = &keeper->monitor;
    int fds[MONITOR_FD_DISKS + DISKS_MAX + 1], owner_pipe[2];
    size_t fd_count = MONITOR_FD_DISKS;

    AUTO_CLOSE int console_fd = tail_open(&monitor->console, err);
    AUTO_CLOSE int messages_fd = tail_open(&monitor->messages, err);
    AUTO_CLOSE int events_fd = open_output_pipe(&monitor->events_fd, err);
    if (console_fd < 0 || messages_fd < 0 || events_fd < 0 || pipe2(owner_pipe, O_CLOEXEC) < 0)
        return error_host(err, "cannot make a pipe: %m");
    AUTO_CLOSE int owner_fd = owner_pipe[0];
    monitor->owner_fd = owner_pipe[1];

    fds[STDIN_FILENO] = -1;
    fds[STDOUT_FILENO] = console_fd;
    fds[STDERR_FILENO] = messages_fd;
    fds[MONITOR_FD_EVENTS] = events_fd;
    fds[MONITOR_FD_OWNER] = owner_fd;
    for (size_t i = 0; i < keeper->disks.count; i++)
        fds[fd_count++] = keeper->disks.items[i].fd;
    if (keeper->written.list_fd >= 0)
        fds[fd_count++] = keeper->written.list_fd;

    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *const *)arguments->items,
                                              .fds = fds,
                                              .fd_count = fd_count,
                                              .directory = MONITOR_DIRECTORY,
                                              .faces_guest = true},
                              err);
    monitor->pid = pid < 0 ? 0 : pid;
    return pid < 0 ? -1 : 0;
}

int monitor_spawn(struct keeper *keeper, const char *restore, struct error *err)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};
    uint64_t deadline_ns = deadline_after(START_TIMEOUT_MS);

    if (build_arguments(keeper, restore, &arguments, err) < 0 ||
        spawn_process(keeper, &arguments, err) < 0)
        return -1;
    while (!keeper->monitor.started) {
        if (deadline_passed(deadline_ns))
            return error_host(err, "the monitor did not start within %d s",
                              START_TIMEOUT_MS / 1000);
        if (keeper_await(keeper, -1, 0, deadline_ns, err) < 0)
            return -1;
    }
    return 0;
}

void monitor_read_console(struct keeper *keeper)
{
    struct tail *console = &keeper->monitor.console;
    size_t length = tail_read(console);
    size_t kept = min_u64(length, CONSOLE_MAX_BYTES - keeper->console_bytes);

    if (keeper->settings.console && kept > 0) {
        write_full(KEEPER_FD_CONSOLE, console->text + console->length - length, kept);
        keeper->console_bytes += kept;
    }
}

static void set_end(struct monitor *monitor, enum thimble_end_reason reason, const char *summary,
                    const char *detail)
{
    monitor->end.reason = (int)reason;
    snprintf(monitor->end.message, sizeof(monitor->end.message), "%s%s%.900s", summary,
             summary[0] && detail[0] ? ": " : "", detail);
}

/* The monitor's own account of its failure, in the user's names for the disks. */
static void set_failure(struct keeper *keeper, const char *detail, const char *fallback)
{
    struct monitor *monitor = &keeper->monitor;
    char line[THIMBLE_MESSAGE_BYTES], named[THIMBLE_MESSAGE_BYTES];

    tail_drain(&monitor->messages);
    if (!detail[0] && tail_find_line(&monitor->messages, NULL, "warning: ", line, sizeof(line)))
        detail = skip_prefix(line, MESSAGE_PREFIX) ? line + strlen(MESSAGE_PREFIX) : line;
    if (skip_prefix(detail, "error: "))
        detail += strlen("error: ");
    disks_name_in_message(&keeper->disks, detail[0] ? detail : fallback, named, sizeof(named));
    set_end(monitor, THIMBLE_END_ERROR, "", named);
}

static bool is_refusal(json_int_t exit_code)
{
    return exit_code == EXIT_BAD_CONFIGURATION || exit_code == EXIT_BAD_ARGUMENTS;
}

static void take_exit_event(struct keeper *keeper, const char *line, size_t length)
{
    struct monitor *monitor = &keeper->monitor;
    json_t *event = json_loadb(line, length, 0, NULL);
    const char *reason = json_string_value(json_object_get(event, "reason"));
    const char *detail = json_string_value(json_object_get(event, "detail"));
    char last_words[THIMBLE_MESSAGE_BYTES];

    reason = reason ? reason : "error";
    detail = detail ? detail : "";
    for (int i = 0; i < 32 && monitor->console.fd >= 0 && readable_by(monitor->console.fd, 0); i++)
        monitor_read_console(keeper);
    if (!tail_find_line(&monitor->console, "thimble-init", NULL, last_words, sizeof(last_words)))
        tail_find_line(&monitor->console, "Kernel panic", NULL, last_words, sizeof(last_words));

    if (strcmp(reason, "poweroff") == 0)
        set_end(monitor, THIMBLE_END_POWEROFF, "the guest powered off", "");
    else if (strcmp(reason, "reboot") == 0)
        set_end(monitor, THIMBLE_END_POWEROFF, "the guest rebooted, which ends it", "");
    else if (strcmp(reason, "panic") == 0)
        set_end(monitor, THIMBLE_END_CRASH, "the guest's kernel panicked", last_words);
    else if (strcmp(reason, "crash") == 0)
        set_end(monitor, THIMBLE_END_CRASH, "the guest crashed", detail);
    else if (strcmp(reason, "stopped") == 0)
        set_end(monitor, THIMBLE_END_STOPPED, "the guest's monitor was stopped", "");
    else
        set_failure(keeper, detail, "the guest's monitor failed");
    monitor->refused = is_refusal(json_integer_value(json_object_get(event, "exit_code")));
    json_decref(event);
}

/* Quotes inside JSON strings are escaped, so no text of the guest's can pass for these. */
static bool is_event(const char *line, size_t length, const char *member)
{
    return memmem(line, length, member, strlen(member)) != NULL;
}

/* The first reason is given, since the other layers mostly rest on that one. */
static void warn_of_weak_jail(struct keeper *keeper, json_t *missing)
{
    char layers[256] = "";
    const char *layer, *cause = NULL;
    json_t *reason;

    json_object_foreach(missing, layer, reason)
    {
        size_t length = strlen(layers);

        snprintf(layers + length, sizeof(layers) - length, "%s%s", length ? ", " : "", layer);
        cause = cause ? cause : json_string_value(reason);
    }
    if (cause)
        keeper_warn(keeper,
                    "this host weakens the monitor's jail, which runs without %s (%s); "
                    "`thimble doctor` gives the cure",
                    layers, cause);
}

static void take_start_event(struct keeper *keeper, const char *line, size_t length)
{
    keeper->monitor.started = true;
    if (!keeper->settings.events && is_event(line, length, "\"missing\":{}"))
        return;

    json_t *event = json_loadb(line, length, 0, NULL);
    warn_of_weak_jail(keeper, json_object_get(json_object_get(event, "jail"), "missing"));
    json_object_set_new(event, "annotation", describe_policy(keeper));
    record_object(&keeper->record, event);
}

static void take_disk_error(struct keeper *keeper, const char *line, size_t length)
{
    json_t *event = json_loadb(line, length, 0, NULL);
    uint64_t index = (uint64_t)json_integer_value(json_object_get(event, "index"));

    if (index < keeper->disks.count) {
        const struct disk *disk = &keeper->disks.items[index];
        int number = (int)json_integer_value(json_object_get(event, "errno"));

        if (!keeper->loss.message[0])
            disk_explain_loss(disk, number, &keeper->loss);
        json_object_set_new(event, "path", json_text(disk->name));
    }
    record_object(&keeper->record, event);
}

static void take_event(struct keeper *keeper, const char *line, size_t length)
{
    if (is_event(line, length, "\"event\":\"start\"")) {
        take_start_event(keeper, line, length);
    } else if (is_event(line, length, "\"event\":\"disk_error\"")) {
        take_disk_error(keeper, line, length);
    } else {
        record_line(&keeper->record, line, length);
        if (is_event(line, length, "\"event\":\"exit\"") && !keeper->monitor.end.reason)
            take_exit_event(keeper, line, length);
    }
}

/* Returns its wait status. */
static int kill_and_reap(struct monitor *monitor)
{
    int status = 0;

    if (monitor->pid > 0) {
        kill(monitor->pid, SIGKILL);
        (void)TEMP_FAILURE_RETRY(waitpid(monitor->pid, &status, 0));
    }
    monitor->pid = 0;
    return status;
}

/* It is gone without an exit event: it never got so far, or it was killed. */
static void take_silent_exit(struct keeper *keeper)
{
    struct monitor *monitor = &keeper->monitor;
    uint64_t deadline_ns = deadline_after(STOP_TIMEOUT_MS);

    while (monitor->messages.fd >= 0 && !deadline_passed(deadline_ns) &&
           readable_by(monitor->messages.fd, deadline_ns))
        tail_read(&monitor->messages);

    int status = kill_and_reap(monitor);
    if (WIFSIGNALED(status)) {
        set_end(monitor, THIMBLE_END_ERROR, "the guest's monitor ended by a signal",
                sigdescr_np(WTERMSIG(status)) ? sigdescr_np(WTERMSIG(status)) : "");
    } else {
        set_failure(keeper, "", "the guest's monitor ended without a reason");
        monitor->refused = is_refusal(WEXITSTATUS(status));
    }
}

void monitor_read_events(struct keeper *keeper)
{
    struct monitor *monitor = &keeper->monitor;
    ssize_t length = read(monitor->events_fd, monitor->event + monitor->event_bytes,
                          sizeof(monitor->event) - monitor->event_bytes);

    if (length <= 0) {
        if (length < 0 && errno == EAGAIN)
            return;
        close_fd(&monitor->events_fd);
        if (!monitor->end.reason)
            take_silent_exit(keeper);
        return;
    }

    char *line = monitor->event, *end = line + monitor->event_bytes + length;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1)
        take_event(keeper, line, (size_t)(newline + 1 - line));
    /* A line that fills the buffer is dropped. */
    monitor->event_bytes = (size_t)(end - line) % sizeof(monitor->event);
    memmove(monitor->event, line, monitor->event_bytes);
}

void monitor_stop(struct keeper *keeper)
{
    uint64_t deadline_ns = deadline_after(STOP_TIMEOUT_MS);
    struct error ended;

    close_fd(&keeper->monitor.owner_fd);
    while (keeper->monitor.pid > 0 && !deadline_passed(deadline_ns) &&
           keeper_await(keeper, -1, 0, deadline_ns, &ended) >= 0)
        ;
}

void monitor_remove(struct keeper *keeper)
{
    struct monitor *monitor = &keeper->monitor;

    kill_and_reap(monitor);
    if (monitor->directory_fd >= 0)
        remove_tree(AT_FDCWD, MONITOR_DIRECTORY);
    close_fd(&monitor->directory_fd);
    close_fd(&monitor->owner_fd);
    close_fd(&monitor->events_fd);
    close_fd(&monitor->messages.fd);
    close_fd(&monitor->console.fd);
    monitor_init(monitor);
}
