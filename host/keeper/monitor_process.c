#include "host/keeper/monitor_process.h"

#include "base/io.h"
#include "base/unix_socket.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/common/registry.h"
#include "host/common/spawn.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/json.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MESSAGE_PREFIX "thimble-vmm: "

#define EXIT_BAD_CONFIGURATION 152
#define EXIT_BAD_ARGUMENTS     153

#define CONSOLE_MAX_BYTES (8 * MIB)
/* More than a pipe holds, and a limit for a monitor that is still writing. */
#define EVENT_READS_MAX 4

int monitor_prepare(struct error *err)
{
    if (mkdir(MONITOR_DIRECTORY, 0700) == 0)
        return 0;
    error_set(err, ERROR_HOST, "%m");
    return blame_state_directory(err);
}

int monitor_listen(uint32_t port, struct error *err)
{
    char path[64];

    snprintf(path, sizeof(path), MONITOR_DIRECTORY "/" MONITOR_VSOCK_SOCKET "_%u", port);
    return unix_listen(path, err);
}

/* The monitor cannot replace its directory, but it can replace what is in it. */
int monitor_connect(const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), MONITOR_DIRECTORY "/%s", name);
    return connect_at(AT_FDCWD, path, SOCK_STREAM);
}

static void copy_console(struct tail *console, size_t length)
{
    struct monitor_process *process = CONTAINER_OF(console, struct monitor_process, console);
    size_t kept = min_u64(length, CONSOLE_MAX_BYTES - process->console_bytes);

    if (process->plan->settings.console && kept > 0) {
        write_full(KEEPER_FD_CONSOLE, console->text + console->length - length, kept);
        process->console_bytes += kept;
    }
}

static void set_end(struct monitor_process *process, enum thimble_end_reason reason,
                    const char *summary, const char *detail)
{
    process->end.reason = (int)reason;
    snprintf(process->end.message, sizeof(process->end.message), "%s%s%.900s", summary,
             summary[0] && detail[0] ? ": " : "", detail);
}

static const char *without_prefixes(const char *line)
{
    line += skip_prefix(line, MESSAGE_PREFIX) ? strlen(MESSAGE_PREFIX) : 0;
    return line + (skip_prefix(line, "error: ") ? strlen("error: ") : 0);
}

/* The monitor's own account of its failure, in the user's names for the disks. */
static void set_failure(struct monitor_process *process, const char *detail, const char *fallback)
{
    char line[THIMBLE_MESSAGE_BYTES], named[THIMBLE_MESSAGE_BYTES];

    tail_drain(&process->messages);
    if (!detail[0] && tail_find_line(&process->messages, NULL, "warning: ", line, sizeof(line)))
        detail = line;
    detail = without_prefixes(detail);
    disks_name_in_message(&process->plan->disks, detail[0] ? detail : fallback, named,
                          sizeof(named));
    set_end(process, THIMBLE_END_ERROR, "", named);
}

static bool is_refusal(json_int_t exit_code)
{
    return exit_code == EXIT_BAD_CONFIGURATION || exit_code == EXIT_BAD_ARGUMENTS;
}

static void take_exit_event(struct monitor_process *process, const char *line, size_t length)
{
    json_t *event = json_loadb(line, length, 0, NULL);
    const char *reason = json_string_value(json_object_get(event, "reason"));
    const char *detail = json_string_value(json_object_get(event, "detail"));
    char last_words[THIMBLE_MESSAGE_BYTES];

    reason = reason ? reason : "error";
    detail = detail ? detail : "";
    tail_drain(&process->console);
    if (!tail_find_line(&process->console, "thimble-init", NULL, last_words, sizeof(last_words)))
        tail_find_line(&process->console, "Kernel panic", NULL, last_words, sizeof(last_words));
    /* Such a kernel may have its console's driver among the modules that it could not load. */
    if (!last_words[0] && process->plan->settings.kernel)
        snprintf(last_words, sizeof(last_words),
                 "if it is a distribution's, take --kernel and --initrd from the root's own /boot");

    if (strcmp(reason, "poweroff") == 0)
        set_end(process, THIMBLE_END_POWEROFF, "the guest powered off", "");
    else if (strcmp(reason, "reboot") == 0)
        set_end(process, THIMBLE_END_POWEROFF, "the guest rebooted, which ends it", "");
    else if (strcmp(reason, "panic") == 0)
        set_end(process, THIMBLE_END_CRASH, "the guest's kernel panicked", last_words);
    else if (strcmp(reason, "crash") == 0)
        set_end(process, THIMBLE_END_CRASH, "the guest crashed", detail);
    else if (strcmp(reason, "stopped") == 0)
        set_end(process, THIMBLE_END_STOPPED, "the guest's monitor was stopped", "");
    else
        set_failure(process, detail, "the guest's monitor failed");
    process->refused = is_refusal(json_integer_value(json_object_get(event, "exit_code")));
    json_decref(event);
}

/* Quotes inside JSON strings are escaped, so no text of the guest's can pass for these. */
static bool is_event(const char *line, size_t length, const char *member)
{
    return memmem(line, length, member, strlen(member)) != NULL;
}

/* The first reason is given, since the other layers mostly rest on that one. */
static void warn_of_weak_jail(struct monitor_process *process, json_t *missing)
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
        snprintf(process->weak_jail, sizeof(process->weak_jail),
                 "this host weakens the monitor's jail, which runs without %s (%s); "
                 "`thimble doctor` gives the cure",
                 layers, cause);
}

static void take_start_event(struct monitor_process *process, const char *line, size_t length)
{
    process->started = true;
    if (process->is_probe ||
        (!record_is_wanted(process->record) && is_event(line, length, "\"missing\":{}")))
        return;

    json_t *event = json_loadb(line, length, 0, NULL);
    warn_of_weak_jail(process, json_object_get(json_object_get(event, "jail"), "missing"));
    json_object_set_new(event, "annotation", plan_describe_policy(process->plan));
    record_object(process->record, event);
}

static void take_disk_error(struct monitor_process *process, const char *line, size_t length)
{
    json_t *event = json_loadb(line, length, 0, NULL);
    uint64_t index = (uint64_t)json_integer_value(json_object_get(event, "index"));

    if (index < process->plan->disks.count) {
        const struct guest_disk *disk = &process->plan->disks.items[index];
        int number = (int)json_integer_value(json_object_get(event, "errno"));

        if (!process->loss.message[0])
            disk_explain_loss(disk, number, &process->loss);
        json_object_set_new(event, "path", json_text(disk->name));
    }
    record_object(process->record, event);
}

static void take_event(struct monitor_process *process, const char *line, size_t length)
{
    if (is_event(line, length, "\"event\":\"start\"")) {
        take_start_event(process, line, length);
    } else if (is_event(line, length, "\"event\":\"disk_error\"")) {
        take_disk_error(process, line, length);
    } else {
        bool is_exit = is_event(line, length, "\"event\":\"exit\"");

        if (!is_exit || !process->is_on_trial)
            record_line(process->record, line, length);
        if (is_exit && !process->end.reason)
            take_exit_event(process, line, length);
    }
}

/* Returns whether there may be more. */
static bool read_events(struct monitor_process *process)
{
    ssize_t length = read(process->events.fd, process->event + process->event_bytes,
                          sizeof(process->event) - process->event_bytes);

    if (length == 0 || (length < 0 && errno != EAGAIN))
        reactor_close(process->reactor, &process->events);
    if (length <= 0)
        return false;

    char *line = process->event, *end = line + process->event_bytes + length;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1)
        take_event(process, line, (size_t)(newline + 1 - line));
    /* A line that fills the buffer is dropped. */
    process->event_bytes = (size_t)(end - line) % sizeof(process->event);
    memmove(process->event, line, process->event_bytes);
    return true;
}

pid_t monitor_living_pid(const struct monitor_process *process)
{
    return process->killed || process->end.reason ? 0 : process->child.pid;
}

/* A tracing monitor finishes its trace after its exit event, and must not be killed before that. */
static bool has_ended(const struct monitor_process *process)
{
    return process->end.reason && !(process->plan->settings.trace && process->child.pid);
}

/* Tells whoever waits of the start, or else of the end. */
static void conclude(struct timer *timer)
{
    struct monitor_process *process = CONTAINER_OF(timer, struct monitor_process, conclusion);
    bool was_starting = process->awaits_start;
    struct error err;

    if (process->awaits_start && process->started) {
        process->awaits_start = false;
        reactor_set_timer(process->reactor, timer, has_ended(process) ? 0 : NEVER_NS);
        process->listener->ended(process->listener, NULL);
    } else if (has_ended(process) && (process->awaits_start || process->awaits_end)) {
        monitor_give_up(process);
        error_coded(&err, process->refused ? THIMBLE_ERROR_INVALID : THIMBLE_ERROR_ENDED, "%s",
                    process->end.message);
        process->listener->ended(process->listener,
                                 was_starting || process->end.reason == THIMBLE_END_ERROR ? &err
                                                                                          : NULL);
    } else if (has_ended(process) && !process->killed) {
        process->lost(process);
    }
}

void monitor_attend(struct monitor_process *process)
{
    for (int i = 0; i < EVENT_READS_MAX && process->events.fd >= 0 && read_events(process); i++)
        ;
    if (has_ended(process) || (process->awaits_start && process->started))
        reactor_set_timer(process->reactor, &process->conclusion, 0);
}

static void attend(struct fd_watch *watch)
{
    monitor_attend(CONTAINER_OF(watch, struct monitor_process, events));
}

/* All that the monitor can do about a trace that it could not write is to say so, and exit with 1.
 */
static void check_trace(struct monitor_process *process, int wait_status)
{
    const char *trace = process->plan->settings.trace;
    char line[THIMBLE_MESSAGE_BYTES];

    if (!trace || wait_status == 0 || process->loss.message[0])
        return;
    tail_drain(&process->messages);
    if (tail_find_line(&process->messages, "--salvage", NULL, line, sizeof(line)))
        error_set(&process->loss, ERROR_HOST, "%.500s: %.400s", trace, without_prefixes(line));
}

/* Without an exit event, it never got so far or it was killed. */
static void take_exit(struct child *child, int wait_status)
{
    struct monitor_process *process = CONTAINER_OF(child, struct monitor_process, child);

    monitor_attend(process);
    check_trace(process, wait_status);
    if (process->end.reason)
        return;
    if (WIFSIGNALED(wait_status)) {
        const char *signal_name = sigdescr_np(WTERMSIG(wait_status));

        set_end(process, THIMBLE_END_ERROR, "the guest's monitor ended by a signal",
                signal_name ? signal_name : "");
    } else {
        set_failure(process, "", "the guest's monitor ended without a reason");
        process->refused = is_refusal(WEXITSTATUS(wait_status));
    }
    reactor_set_timer(process->reactor, &process->conclusion, 0);
}

void monitor_process_init(struct monitor_process *process, struct reactor *reactor,
                          struct step_listener *listener,
                          void (*lost)(struct monitor_process *process),
                          const struct guest_plan *plan, struct event_record *record)
{
    process->reactor = reactor;
    process->listener = listener;
    process->lost = lost;
    process->plan = plan;
    process->record = record;
    process->child.ended = take_exit;
    process->owner_fd = -1;
    process->conclusion.expired = conclude;
    process->events = (struct fd_watch){-1, attend};
    tail_init(&process->messages, reactor, NULL);
    tail_init(&process->console, reactor, copy_console);
}

static pid_t spawn_monitor(struct monitor_process *process, const struct arguments *arguments,
                           struct monitor_source source, struct error *err)
{
    const struct disks *disks = &process->plan->disks;
    int fds[MONITOR_FD_DISKS + DISKS_MAX + 2];
    size_t fd_count = MONITOR_FD_DISKS;

    AUTO_CLOSE int console_fd = tail_open(&process->console, err);
    AUTO_CLOSE int messages_fd = tail_open(&process->messages, err);
    AUTO_CLOSE int events_fd = open_output_pipe(process->reactor, &process->events, err);
    AUTO_CLOSE int owner_fd = registry_open_tether(&process->owner_fd, err);
    if (console_fd < 0 || messages_fd < 0 || events_fd < 0 || owner_fd < 0)
        return -1;

    fds[STDIN_FILENO] = -1;
    fds[STDOUT_FILENO] = console_fd;
    fds[STDERR_FILENO] = messages_fd;
    fds[MONITOR_FD_EVENTS] = events_fd;
    fds[MONITOR_FD_OWNER] = owner_fd;
    for (size_t i = 0; i < disks->count; i++)
        fds[fd_count++] = disks->items[i].fd;
    if (source.template_fd >= 0)
        fds[fd_count++] = source.template_fd;
    if (source.prefault_fd >= 0)
        fds[fd_count++] = source.prefault_fd;
    return spawn_program(&(struct spawn){.argv = (const char *const *)arguments->items,
                                         .fds = fds,
                                         .fd_count = fd_count,
                                         .directory = MONITOR_DIRECTORY,
                                         .faces_guest = true},
                         err);
}

enum step_result monitor_launch(struct monitor_process *process, struct monitor_source source,
                                struct error *err)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};

    if (monitor_arguments(process->plan, source, &arguments, err) < 0)
        return STEP_FAILED;

    pid_t pid = spawn_monitor(process, &arguments, source, err);
    if (pid < 0)
        return STEP_FAILED;
    reactor_adopt(process->reactor, &process->child, pid);
    process->started = process->killed = process->refused = false;
    process->event_bytes = 0;
    process->awaits_start = true;
    process->is_on_trial = source.template_fd >= 0 || source.is_probe;
    process->is_probe = source.is_probe;
    return STEP_PENDING;
}

enum step_result monitor_halt(struct monitor_process *process)
{
    close_fd(&process->owner_fd);
    process->is_on_trial = false;
    process->awaits_end = process->child.pid && !has_ended(process);
    return process->awaits_end ? STEP_PENDING : STEP_DONE;
}

void monitor_give_up(struct monitor_process *process)
{
    process->awaits_start = process->awaits_end = false;
}

void monitor_abandon(struct monitor_process *process)
{
    if (process->child.pid)
        kill(process->child.pid, SIGKILL);
    reactor_disown(process->reactor, &process->child);
}

bool monitor_remove(struct monitor_process *process)
{
    process->killed = true;
    if (process->child.pid) {
        kill(process->child.pid, SIGKILL);
        return false;
    }
    remove_tree(AT_FDCWD, MONITOR_DIRECTORY);
    close_fd(&process->owner_fd);
    reactor_close(process->reactor, &process->events);
    reactor_set_timer(process->reactor, &process->conclusion, NEVER_NS);
    tail_close(&process->messages);
    tail_close(&process->console);
    process->end.reason = 0;
    return true;
}
