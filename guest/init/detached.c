#include "guest/init/detached.h"

#include "guest/init/command.h"
#include "guest/init/reports.h"
#include "protocol/detached_protocol.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

/* In the order of their IDs. */
static struct detached *commands;
static uint64_t last_id;

static bool is_writing(const struct detached *command)
{
    return command->process.outputs[0] >= 0 || command->process.outputs[1] >= 0;
}

static void wake_readers(const struct detached *command)
{
    for (struct detached_reader *reader = command->readers; reader; reader = reader->next)
        reader->task->is_due = true;
}

/* Keeps one read. Returns how much there was. */
static size_t take_output(struct detached *command, unsigned stream)
{
    static char bytes[FRAME_DATA_MAX_BYTES];
    int *fd = &command->process.outputs[stream];
    ssize_t got = *fd >= 0 ? read(*fd, bytes, sizeof(bytes)) : 0;

    if (got == 0 || (got < 0 && errno != EAGAIN))
        close_fd(fd);
    if (got <= 0)
        return 0;
    kept_output_add(&command->output, stream == 1, bytes, (size_t)got);
    return (size_t)got;
}

/* At most what the pipe holds, so that what the command left running cannot keep this going. */
static void take_last_output(struct detached *command, unsigned stream)
{
    ssize_t left_bytes = fcntl(command->process.outputs[stream], F_GETPIPE_SZ);

    for (size_t got = 1; got > 0 && left_bytes > 0; left_bytes -= (ssize_t)got)
        got = take_output(command, stream);
}

static void begin_report(struct wire_buffer *report, enum frame_type type,
                         const struct detached *command)
{
    wire_begin(report, type);
    wire_add_number(report, "id", command->id);
    if (command->tag)
        wire_add_number(report, "tag", command->tag);
}

static void report_victim(struct oom_account *account, const char *name)
{
    struct wire_buffer report = {0};

    begin_report(&report, FRAME_VICTIM, CONTAINER_OF(account, struct detached, oom));
    wire_add_text(&report, "name", name);
    reports_send(&report);
}

/* The one that ended first goes, so that a server's end is not lost for its low ID. */
static void forget_one_if_due(const struct detached *latest)
{
    struct detached *first = NULL;
    unsigned count = 0;

    for (struct detached *command = commands; command; command = command->next) {
        if (!command->has_ended || command->is_forgotten || command == latest)
            continue;
        count++;
        first = first && first->ended_ns <= command->ended_ns ? first : command;
    }
    if (first && count >= DETACHED_ENDED_MAX)
        first->is_forgotten = first->task.is_due = true;
}

static void note_end(struct detached *command)
{
    struct wire_buffer report = {0};

    take_last_output(command, 0);
    take_last_output(command, 1);
    oom_close_account(&command->oom);
    cgroup_release(&command->process.cgroup);
    command->has_ended = true;
    command->ended_ns = clock_ns(CLOCK_REALTIME);
    begin_report(&report, FRAME_ENDED, command);
    command_add_status(&report, command->task.child_status, &command->oom);
    reports_send(&report);
    forget_one_if_due(command);
}

static void remove_command(struct detached *command)
{
    struct detached **link = &commands;

    while (*link != command)
        link = &(*link)->next;
    *link = command->next;
    kept_output_close(&command->output);
    wire_buffer_free(&command->description);
    command->task.is_finished = true;
}

static void run_detached(struct task *task)
{
    struct detached *command = CONTAINER_OF(task, struct detached, task);

    for (unsigned stream = 0; stream < 2; stream++) {
        if (task_is_ready(task, stream))
            take_output(command, stream);
    }
    if (task->child == 0 && !command->has_ended)
        note_end(command);
    for (unsigned stream = 0; stream < 2; stream++)
        task_watch(task, stream, command->process.outputs[stream], POLLIN);
    wake_readers(command);
    if (command->is_forgotten && !command->readers && !is_writing(command))
        remove_command(command);
}

static void describe(struct detached *command, const struct frame *request)
{
    struct wire_buffer *entry = &command->description;

    wire_begin(entry, FRAME_ENTRY);
    wire_add_number(entry, "id", command->id);
    wire_add_number(entry, "pid", (uint64_t)command->process.pid);
    wire_add_number(entry, "started_ns", clock_ns(CLOCK_REALTIME));
    if (!wire_add_values(entry, request, "arg", DETACHED_ARGUMENTS_BYTES))
        wire_add_text(entry, "truncated", "1");
}

int detached_start(struct channel *channel, const struct frame *request, struct error *err)
{
    struct detached **link = &commands;
    unsigned running = 0, status;

    for (; *link; link = &(*link)->next)
        running += !(*link)->has_ended || is_writing(*link);
    if (running >= DETACHED_RUNNING_MAX)
        return error_config(err, "the guest runs %d detached commands, which is the limit; end one",
                            DETACHED_RUNNING_MAX);

    struct detached *command = task_create(sizeof(*command), run_detached);
    if (!command)
        return error_host(err, "the guest has too many commands and connections");
    if (process_start(request, &command->process, &status, err) < 0) {
        command->task.is_finished = true;
        channel_fail(channel, err, status);
        return 0;
    }
    *link = command;
    command->id = ++last_id;
    command->tag = frame_number(request, "tag", 0);
    command->task.child = command->process.pid;
    command->oom.on_victim = report_victim;
    oom_open_account(&command->oom, command->process.pid, &command->process.cgroup);
    kept_output_open(&command->output);
    describe(command, request);
    command_confirm_start(channel, command->process.pid, command->id);
    channel_finish(channel);
    return 0;
}

void detached_list(struct channel *channel)
{
    for (const struct detached *command = commands; command; command = command->next) {
        const struct wire_buffer *description = &command->description;
        struct wire_buffer entry = {0};

        if (command->is_forgotten || description->failed)
            continue;
        wire_begin(&entry, FRAME_ENTRY);
        wire_add_bytes(&entry, description->data + sizeof(struct frame_header),
                       description->length - sizeof(struct frame_header));
        wire_add_number(&entry, "output_bytes", command->output.end);
        wire_add_number(&entry, "dropped_bytes", command->output.start);
        if (command->has_ended) {
            wire_add_number(&entry, "ended_ns", command->ended_ns);
            command_add_status(&entry, command->task.child_status, &command->oom);
        }
        channel_send(channel, &entry);
    }
    channel_send_empty(channel, FRAME_OK);
}

static void explain_absence(uint64_t id, bool must_run, struct error *err)
{
    if (id > last_id)
        error_set(err, ERROR_CONFIG,
                  "the guest has no detached command %" PRIu64 "; `thimble ps` lists them", id);
    else if (id > 0 && must_run)
        error_set(err, ERROR_CONFIG, "detached command %" PRIu64 " has already ended", id);
    else if (id > 0)
        error_set(err, ERROR_CONFIG,
                  "detached command %" PRIu64 " has ended, and the guest keeps only the last %d "
                  "that did; `thimble events` has its status",
                  id, DETACHED_ENDED_MAX);
    else if (must_run)
        error_set(err, ERROR_CONFIG,
                  "no detached command is running; to end the guest, use `thimble stop`");
    else
        error_set(err, ERROR_CONFIG,
                  "the guest has no detached command; start one with `thimble exec -d`");
}

struct detached *detached_find(uint64_t id, bool must_run, struct error *err)
{
    struct detached *found = NULL;

    for (struct detached *command = commands; command; command = command->next) {
        if ((id == 0 || command->id == id) && !command->is_forgotten &&
            !(must_run && command->has_ended))
            found = command;
    }
    if (!found)
        explain_absence(id, must_run, err);
    return found;
}

void detached_signal(struct detached *command, int number)
{
    command_signal(&command->task, number);
    if (number == SIGKILL)
        cgroup_kill(&command->process.cgroup);
}

void detached_add_reader(struct detached *command, struct detached_reader *reader)
{
    reader->next = command->readers;
    command->readers = reader;
}

void detached_remove_reader(struct detached *command, struct detached_reader *reader)
{
    struct detached_reader **link = &command->readers;

    while (*link != reader)
        link = &(*link)->next;
    *link = reader->next;
    command->task.is_due = true;
}
