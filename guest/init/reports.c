#include "guest/init/reports.h"

#include "guest/init/channel.h"
#include "guest/init/init_loop.h"
#include "guest/init/sockets.h"
#include "protocol/detached_protocol.h"

#define WAITING_MAX (2 * DETACHED_RUNNING_MAX)

struct waiting_report {
    struct waiting_report *next;
    struct wire_buffer frame;
};

/* There is one while reports wait. Its channel is for the first of them. */
struct reporter {
    struct task task;
    struct channel channel;
    bool is_connecting;
    bool was_refused; /* Once, which a restore can cause too. */
    struct waiting_report *first, *last;
    unsigned count;
};

static struct reporter *reporter;

static void drop_first(void)
{
    struct waiting_report *first = reporter->first;

    reporter->first = first->next;
    reporter->count--;
    reporter->was_refused = false;
    wire_buffer_free(&first->frame);
    free(first);
}

static void converse(struct channel *channel)
{
    struct frame answer;

    if (reporter->is_connecting && !socket_connected(channel->fd)) {
        channel_close(channel);
        if (reporter->was_refused)
            drop_first();
        else
            reporter->was_refused = true;
        return;
    }
    if (reporter->is_connecting)
        channel_send_bytes(channel, reporter->first->frame.data, reporter->first->frame.length);
    reporter->is_connecting = false;
    channel_flush(channel);
    if (!channel_receive(channel, &answer) && channel_is_open(channel))
        return;
    if (!channel->was_restored)
        drop_first();
    channel_close(channel);
}

static void run_reporter(struct task *task)
{
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, DETACHED_REPORT_PORT);
    struct channel *channel = &reporter->channel;

    if (channel_is_open(channel) && task_is_ready(task, 0))
        converse(channel);
    while (reporter->first && !channel_is_open(channel)) {
        channel->fd = socket_connect(&host);
        reporter->is_connecting = true;
        if (channel->fd < 0)
            drop_first();
    }
    task_watch(task, 0, channel->fd,
               reporter->is_connecting || channel->output.length > 0 ? POLLOUT : POLLIN);
    if (!reporter->first) {
        task->is_finished = true;
        reporter = NULL;
    }
}

void reports_send(struct wire_buffer *report)
{
    static uint64_t serial;

    wire_add_number(report, "serial", ++serial);
    if (!reporter && (reporter = task_create(sizeof(*reporter), run_reporter)))
        reporter->channel.fd = -1;

    bool has_room = reporter && reporter->count < WAITING_MAX && !report->failed;
    struct waiting_report *waiting = has_room ? malloc(sizeof(*waiting)) : NULL;
    if (!waiting) {
        wire_buffer_free(report);
        return;
    }
    *waiting = (struct waiting_report){NULL, *report};
    *(reporter->first ? &reporter->last->next : &reporter->first) = waiting;
    reporter->last = waiting;
    reporter->count++;
}

void reports_restart(void)
{
    if (!reporter || !reporter->is_connecting)
        return;
    channel_close(&reporter->channel);
    reporter->task.is_due = true;
}
