#include "guest/init/watcher.h"

#include "guest/init/command.h"
#include "guest/init/detached.h"

#define SIGNALS_PER_TURN 8
#define NO_END           UINT64_MAX

struct watcher {
    struct task task;
    struct channel channel;
    struct detached *command;
    struct detached_reader reader;
    bool wants_output, waits;
    uint64_t offset, end; /* Of the output that is still to be sent. */
};

/* About one frame's worth. The command never waits for it, so it may have fallen behind. */
static void send_output(struct watcher *watcher, uint64_t end)
{
    const struct kept_output *output = &watcher->command->output;
    struct wire_buffer frames = {0};

    if (watcher->offset < output->start) {
        wire_begin(&frames, FRAME_DROPPED);
        wire_add_number(&frames, "bytes", min_u64(output->start, end) - watcher->offset);
        watcher->offset = output->start;
    }
    while (watcher->offset < end && frames.length < FRAME_DATA_MAX_BYTES && !frames.failed) {
        struct output_run run = kept_output_at(output, watcher->offset);
        size_t length = min_u64(run.length, end - watcher->offset);

        wire_begin(&frames, run.is_stderr ? FRAME_STDERR : FRAME_STDOUT);
        wire_add_bytes(&frames, run.bytes, length);
        watcher->offset += length;
    }
    channel_send(&watcher->channel, &frames);
}

static void send_exit(struct watcher *watcher)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, FRAME_EXIT);
    if (watcher->waits)
        command_add_status(&frames, watcher->command->task.child_status, &watcher->command->oom);
    else
        wire_add_number(&frames, "status", 0);
    channel_send(&watcher->channel, &frames);
    channel_finish(&watcher->channel);
}

static void run_watcher(struct task *task)
{
    struct watcher *watcher = CONTAINER_OF(task, struct watcher, task);
    struct detached *command = watcher->command;
    struct channel *channel = &watcher->channel;
    struct frame frame;

    channel_flush(channel);
    for (unsigned i = 0; i < SIGNALS_PER_TURN && channel_receive(channel, &frame); i++) {
        if (frame.type == FRAME_SIGNAL)
            detached_signal(command, (int)frame_number(&frame, "signal", 0));
    }
    if (watcher->end == NO_END && (command->has_ended || !watcher->waits))
        watcher->end = command->output.end;

    uint64_t end = watcher->wants_output ? min_u64(watcher->end, command->output.end) : 0;
    if (watcher->offset < end && channel->output.length == 0)
        send_output(watcher, end);
    if (watcher->offset >= end && watcher->end != NO_END && channel_is_open(channel))
        send_exit(watcher);

    bool has_more = channel->output.length > 0 || watcher->offset < end;
    task_watch(task, 0, channel->fd, POLLIN | (has_more ? POLLOUT : 0));
    if (!channel_is_open(channel)) {
        channel_close(channel);
        detached_remove_reader(command, &watcher->reader);
        task->is_finished = true;
    }
}

static void refuse(struct channel *channel, const struct error *err)
{
    struct wire_buffer frames = {0};

    wire_begin(&frames, FRAME_ERROR);
    wire_add_text(&frames, "message", err->message);
    wire_add_text(&frames, "not_found", "1");
    channel_send(channel, &frames);
    channel_finish(channel);
}

int watcher_start(struct channel *channel, const struct frame *request, struct error *err)
{
    int signal_number = (int)frame_number(request, "signal", 0);
    struct detached *command =
        detached_find(frame_number(request, "id", 0), signal_number != 0, err);

    if (!command) {
        refuse(channel, err);
        return 0;
    }
    if (signal_number)
        detached_signal(command, signal_number);

    struct watcher *watcher = task_create(sizeof(*watcher), run_watcher);
    if (!watcher)
        return error_host(err, "the guest has too many commands and connections");
    watcher->command = command;
    watcher->reader.task = &watcher->task;
    watcher->wants_output = frame_text(request, "output");
    watcher->waits = frame_text(request, "wait");
    watcher->end = NO_END;
    detached_add_reader(command, &watcher->reader);
    channel_send_number(channel, FRAME_OK, "id", command->id);
    watcher->channel = channel_take(channel);
    return 0;
}
