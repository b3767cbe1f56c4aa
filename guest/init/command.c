#include "guest/init/command.h"

#include "guest/init/launcher.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#define SIGNAL_STATUS_BASE 128
#define FRAMES_PER_TURN    8
#define CREDIT_STEP_BYTES  (STDIN_WINDOW_BYTES / 4)
#define END_OF_FILE_KEY    "\004"
/* More than a terminal, or a pipe of the usual size, can hold. */
#define STREAM_CAPACITY_BYTES (128 * 1024)

enum slot {
    SLOT_STDOUT,
    SLOT_STDERR,
    SLOT_STDIN,
    SLOT_CHANNEL,
};

struct command {
    struct task task;
    struct channel channel;
    struct process process;
    struct oom_account oom;
    struct send_queue input;
    size_t uncredited_bytes;
    bool input_has_ended;
    bool input_is_mid_line;
    bool host_has_gone;
    bool has_exited;
    /* After the exit: the most that the command itself can have left in each output. */
    size_t remaining_bytes[2];
};

static void close_input(struct command *command)
{
    close_fd(&command->process.input);
    backlog_free(&command->input);
}

static void write_input(struct command *command, const char *bytes, size_t length)
{
    if (command->process.input >= 0 &&
        backlog_write(&command->input, command->process.input, bytes, length) < 0)
        close_input(command);
}

static void take_input(struct command *command, const struct frame *frame)
{
    struct error err;

    command->uncredited_bytes += frame->length;
    if (command->uncredited_bytes > STDIN_WINDOW_BYTES) {
        error_set(&err, ERROR_HOST, "more input came than its window allows");
        channel_fail(&command->channel, &err, 0);
    } else if (frame->length > 0) {
        command->input_is_mid_line = frame->payload[frame->length - 1] != '\n';
        write_input(command, frame->payload, frame->length);
    }
}

/* On a terminal the key ends the input only at the start of a line; elsewhere it ends the line. */
static void end_input(struct command *command)
{
    command->input_has_ended = true;
    if (command->process.has_terminal)
        write_input(command, END_OF_FILE_KEY END_OF_FILE_KEY, command->input_is_mid_line ? 2 : 1);
}

/* Once the command is reaped, its number may be another's. */
void command_signal(const struct task *task, int number)
{
    if (task->child != 0 && kill(-task->child, number) < 0)
        kill(task->child, number);
}

static void serve_host(struct command *command)
{
    struct frame frame;

    for (unsigned i = 0; i < FRAMES_PER_TURN && channel_receive(&command->channel, &frame); i++) {
        if (frame.type == FRAME_STDIN)
            take_input(command, &frame);
        else if (frame.type == FRAME_STDIN_END)
            end_input(command);
        else if (frame.type == FRAME_SIGNAL)
            command_signal(&command->task, (int)frame_number(&frame, "signal", 0));
        else if (frame.type == FRAME_RESIZE && command->process.has_terminal)
            process_resize(command->process.outputs[0], &frame);
    }
}

static void feed_input(struct command *command)
{
    if (backlog_flush(&command->input, command->process.input) < 0 ||
        (command->input_has_ended && command->input.length == 0))
        close_input(command);

    size_t consumed =
        command->uncredited_bytes - min_u64(command->input.length, command->uncredited_bytes);
    if (consumed >= CREDIT_STEP_BYTES && command->channel.output.length == 0) {
        channel_send_number(&command->channel, FRAME_CREDIT, "bytes", consumed);
        command->uncredited_bytes -= consumed;
    }
}

/* Passes one read on, or discards it if there is no channel. Returns how much there was. */
static size_t pass_output(struct command *command, unsigned stream)
{
    static struct {
        struct frame_header header;
        char payload[FRAME_DATA_MAX_BYTES];
    } frame;
    int *fd = &command->process.outputs[stream];
    ssize_t got = *fd >= 0 ? read(*fd, frame.payload, sizeof(frame.payload)) : 0;

    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            close_fd(fd);
        return 0;
    }
    frame.header = wire_header(stream == SLOT_STDOUT ? FRAME_STDOUT : FRAME_STDERR, (uint32_t)got);
    channel_send_bytes(&command->channel, &frame, sizeof(frame.header) + (size_t)got);
    return (size_t)got;
}

static void note_exit(struct command *command)
{
    command->has_exited = true;
    if (!command->host_has_gone)
        oom_close_account(&command->oom);
    close_fd(&command->process.terminal_peer);
    close_input(command);
    for (unsigned stream = SLOT_STDOUT; stream <= SLOT_STDERR; stream++) {
        int capacity = fcntl(command->process.outputs[stream], F_GETPIPE_SZ);

        command->remaining_bytes[stream] =
            (size_t)(capacity > STREAM_CAPACITY_BYTES ? capacity : STREAM_CAPACITY_BYTES);
    }
}

/* Returns whether it is all sent. What the command left running cannot keep this from ending. */
static bool pass_remaining_output(struct command *command)
{
    for (unsigned stream = SLOT_STDOUT; stream <= SLOT_STDERR; stream++) {
        size_t *remaining = &command->remaining_bytes[stream];

        while (*remaining > 0) {
            if (command->channel.output.length > 0)
                return false;
            size_t passed = pass_output(command, stream);
            *remaining -= passed > 0 ? min_u64(passed, *remaining) : *remaining;
        }
    }
    return true;
}

void command_add_status(struct wire_buffer *frames, int wait_status, const struct oom_account *oom)
{
    if (WIFSIGNALED(wait_status)) {
        wire_add_number(frames, "status", SIGNAL_STATUS_BASE + WTERMSIG(wait_status));
        wire_add_number(frames, "signal", WTERMSIG(wait_status));
    } else {
        wire_add_number(frames, "status", WEXITSTATUS(wait_status));
    }
    wire_add_text(frames, "out_of_memory", oom->victim[0] ? oom->victim : NULL);
    wire_add_text(frames, "at_limit", oom->was_at_limit ? "1" : NULL);
}

static void report_exit(struct command *command)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, FRAME_EXIT);
    command_add_status(&frames, command->task.child_status, &command->oom);
    channel_send(&command->channel, &frames);
    channel_finish(&command->channel);
    cgroup_release(&command->process.cgroup);
}

/* After a restore the input stays open, so that a command that reads it lives on too. */
static void note_host_gone(struct command *command)
{
    command->host_has_gone = true;
    if (!command->channel.was_restored) {
        command_signal(&command->task, SIGKILL);
        cgroup_kill(&command->process.cgroup);
        close_input(command);
    }
    cgroup_release(&command->process.cgroup);
    if (!command->has_exited)
        oom_close_account(&command->oom);
    channel_close(&command->channel);
}

static void watch_command(struct command *command)
{
    const struct process *process = &command->process;
    struct task *task = &command->task;
    bool is_held_back = command->channel.output.length > 0;
    int output_events = is_held_back ? 0 : POLLIN;

    task_watch(task, SLOT_STDOUT, process->outputs[SLOT_STDOUT], output_events);
    task_watch(task, SLOT_STDERR, process->outputs[SLOT_STDERR], output_events);
    task_watch(task, SLOT_STDIN, process->input, command->input.length > 0 ? POLLOUT : 0);
    task_watch(task, SLOT_CHANNEL, command->channel.fd, POLLIN | (is_held_back ? POLLOUT : 0));
    task->is_finished = command->has_exited && command->host_has_gone &&
                        process->outputs[SLOT_STDOUT] < 0 && process->outputs[SLOT_STDERR] < 0;
}

static void run_command(struct task *task)
{
    struct command *command = CONTAINER_OF(task, struct command, task);

    if (task_is_ready(task, SLOT_CHANNEL)) {
        channel_flush(&command->channel);
        serve_host(command);
    }
    feed_input(command);
    if (task->child == 0 && !command->has_exited)
        note_exit(command);

    if (command->has_exited && channel_is_open(&command->channel)) {
        if (pass_remaining_output(command))
            report_exit(command);
    } else {
        /* Each gets a turn, even if the first fills the channel, so neither starves. */
        if (task_is_ready(task, SLOT_STDERR))
            pass_output(command, SLOT_STDERR);
        if (task_is_ready(task, SLOT_STDOUT))
            pass_output(command, SLOT_STDOUT);
    }
    if (!channel_is_open(&command->channel) && !command->host_has_gone)
        note_host_gone(command);
    watch_command(command);
}

void command_confirm_start(struct channel *channel, pid_t pid, uint64_t id)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, FRAME_OK);
    wire_add_number(&frames, "pid", (uint64_t)pid);
    if (id)
        wire_add_number(&frames, "id", id);
    oom_take_others(&frames, "earlier_out_of_memory");
    channel_send(channel, &frames);
}

int command_start(struct channel *channel, const struct frame *request, struct error *err)
{
    struct command *command = task_create(sizeof(*command), run_command);
    unsigned status;

    if (!command)
        return error_host(err, "the guest has too many commands and connections");
    command->task.is_finished = true;
    if (process_start(request, &command->process, &status, err) < 0) {
        channel_fail(channel, err, status);
        return 0;
    }
    command_confirm_start(channel, command->process.pid, 0);
    command->task.is_finished = false;
    command->task.child = command->process.pid;
    command->channel = channel_take(channel);
    oom_open_account(&command->oom, command->process.pid, &command->process.cgroup);
    return 0;
}
