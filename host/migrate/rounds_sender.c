#include "host/migrate/rounds_sender.h"

#include "base/sparse.h"
#include "host/common/deadline.h"
#include "host/keeper/job_calls.h"

#include <inttypes.h>
#include <stdio.h>

/* In the monitor's directory. */
#define WINDOW_NAME "window"
#define STATE_NAME  "leaving-state"

#define WINDOW_BYTES MIB
/* While the guest or its disks stand still, a silent receiver is given up sooner. */
#define HELD_IDLE_MS 30000

#define TERMINAL_PROGRESS_MS 200
#define LOG_PROGRESS_MS      2000
#define CLEAR_LINE           "\r\033[K"

int sender_pause(struct offer_part *state, struct error *err)
{
    if (!(state->bytes = malloc(MESSAGE_MAX_BYTES)))
        return error_memory(err);
    if (job_ask_monitor("PATCH /vm", "{\"state\":\"Paused\"}", err) < 0 ||
        memory_ask("SaveState", STATE_NAME, NULL, err) < 0)
        return -1;

    ssize_t length = memory_read_file(STATE_NAME, state->bytes, MESSAGE_MAX_BYTES, err);
    state->length = (size_t)length;
    return length < 0 ? -1 : 0;
}

int sender_resume(struct error *err)
{
    return job_ask_monitor("PATCH /vm", "{\"state\":\"Resumed\"}", err);
}

/* A reader that has stopped must not keep the guest slowed or paused. */
static bool can_show_progress(const struct rounds_sender *sender)
{
    return poll(&(struct pollfd){sender->progress_fd, POLLOUT}, 1, 0) > 0;
}

void sender_end_progress(const struct rounds_sender *sender)
{
    if (sender->has_open_line && can_show_progress(sender))
        dprintf(sender->progress_fd, CLEAR_LINE);
}

static void show_progress(struct rounds_sender *sender)
{
    const struct convergence *convergence = &sender->convergence;
    char slowed[sizeof(", guest slowed by 4294967295%")] = "";

    if (!can_show_progress(sender))
        return;
    sender->has_open_line = isatty(sender->progress_fd);
    if (convergence->slow_percent > 0)
        snprintf(slowed, sizeof(slowed), ", guest slowed by %u%%", convergence->slow_percent);
    dprintf(sender->progress_fd,
            "%sMigrating %s: round %u, %" PRIu64 " MiB sent, about %" PRIu64 " MiB left%s%s",
            sender->has_open_line ? CLEAR_LINE : "", sender->plan->name, convergence->rounds + 1,
            sender->stream->sent_bytes / MIB,
            (sender->pending.bytes + sender->disk_bytes_left + MIB - 1) / MIB, slowed,
            sender->has_open_line ? "" : "\n");
}

/* Between pieces of work, which may never have to wait for the stream. */
static int look_up(struct rounds_sender *sender, struct error *err)
{
    if (stream_check_cancel(sender->stream, err) < 0)
        return -1;
    if (sender->pause_began_ns == 0 && deadline_passed(sender->next_progress_ns)) {
        show_progress(sender);
        sender->next_progress_ns =
            deadline_after(sender->has_open_line ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS);
    }
    return 0;
}

static bool is_first_round(const struct rounds_sender *sender)
{
    return sender->convergence.rounds == 0;
}

/* A page that is first used after its list was made is in the next list of dirty ones. */
static int begin_round(struct rounds_sender *sender, struct error *err)
{
    const struct convergence *convergence = &sender->convergence;

    if (memory_list_dirty(&sender->pending, convergence->holds_disks, convergence->slow_percent,
                          sender->disk_writes, err) < 0)
        return -1;
    return is_first_round(sender) ? memory_list_used(&sender->pending, err) : 0;
}

/* A count was taken with no write under way. So if it still stands, the scan after it saw all. */
static bool needs_scan(const struct rounds_sender *sender, size_t index)
{
    return !(sender->skipped & BIT(index)) &&
           (is_first_round(sender) || sender->disk_writes[index] != sender->scanned_writes[index]);
}

static bool any_needs_scan(const struct rounds_sender *sender)
{
    for (size_t i = 0; i < sender->plan->disks.count; i++) {
        if (needs_scan(sender, i))
            return true;
    }
    return false;
}

static int send_disk(struct rounds_sender *sender, size_t index, struct error *err)
{
    const struct guest_disk *disk = &sender->plan->disks.items[index];
    struct disk_scan *scan = &sender->scans[index];
    int more = 1;

    if (is_first_round(sender) && disk_scan_open(scan, disk, (unsigned)index + 1, err) < 0)
        return -1;
    sender->scanned_writes[index] = sender->disk_writes[index];
    sender->skipped |= disk->read_only ? BIT(index) : 0;
    for (disk_scan_begin(scan); more > 0;) {
        more = look_up(sender, err) < 0 ? -1 : disk_scan_step(scan, sender->stream, err);
        sender->disk_bytes_left -= min_u64(sender->disk_bytes_left, BLOCK_BYTES);
    }
    return more;
}

static int send_disks(struct rounds_sender *sender, struct error *err)
{
    for (size_t i = 0; i < sender->plan->disks.count; i++) {
        if (needs_scan(sender, i) && send_disk(sender, i, err) < 0)
            return -1;
    }
    sender->disk_bytes_left = 0;
    return 0;
}

static int send_run(struct rounds_sender *sender, struct memory_range run, const uint8_t *bytes,
                    struct error *err)
{
    for (uint64_t done = 0, length; done < run.length; done += length) {
        uint64_t offset = run.offset + done;

        length = min_u64(run.length - done, BLOCK_BYTES - offset % BLOCK_BYTES);
        bool is_zeros = is_all_zeros(bytes + done, length);
        if (!(is_zeros && is_first_round(sender)) &&
            block_send(sender->stream, TARGET_MEMORY, offset, is_zeros ? NULL : bytes + done,
                       length, err) < 0)
            return -1;
    }
    return 0;
}

static int send_memory(struct rounds_sender *sender, struct error *err)
{
    struct memory_ranges ranges;

    while (sender->pending.bytes > 0) {
        const uint8_t *bytes = sender->window;

        page_set_take(&sender->pending, sender->pending.page_bytes, WINDOW_BYTES, &ranges);
        if (look_up(sender, err) < 0 || memory_ask("Copy", WINDOW_NAME, &ranges, err) < 0)
            return -1;
        if (memory_read_file(WINDOW_NAME, sender->window, ranges.bytes, err) !=
            (ssize_t)ranges.bytes)
            return error_host(err, "the guest's monitor did not copy its pages");
        for (size_t i = 0; i < ranges.count; bytes += ranges.items[i++].length) {
            if (send_run(sender, ranges.items[i], bytes, err) < 0)
                return -1;
        }
    }
    return 0;
}

/* Waiting for the receiver's mark empties the buffers on the way, which the pause would have to. */
static int send_round(struct rounds_sender *sender, uint64_t *disk_bytes, struct error *err)
{
    struct migration_stream *stream = sender->stream;
    uint64_t before_bytes = stream->sent_bytes, memory_bytes = sender->pending.bytes;

    if (send_disks(sender, err) < 0 || stream_flush(stream, err) < 0)
        return -1;
    /* The first round is no guide to what the guest writes. */
    *disk_bytes = is_first_round(sender) ? 0 : stream->sent_bytes - before_bytes;

    uint64_t began_ns = monotonic_ns();
    if (send_memory(sender, err) < 0 || stream_tell(stream, MESSAGE_MARK, err) < 0)
        return -1;

    /* The first mark also waits for the receiver's disks. */
    uint64_t sent_ns = monotonic_ns();
    if (stream_expect(stream, MESSAGE_MARK, NULL, err) < 0)
        return -1;
    convergence_note_round(&sender->convergence, memory_bytes,
                           (is_first_round(sender) ? sent_ns : monotonic_ns()) - began_ns);
    return 0;
}

/* The receiver may have no such share, or another folder behind it. */
static int write_out_shares(struct error *err)
{
    AUTO_FREE char *storage = malloc(WIRE_FRAME_BYTES);
    struct wire_buffer request = {0};
    struct wire_link link;
    struct frame answer;

    if (!storage)
        return error_memory(err);

    int result = job_reach_init(&link, err);
    if (result == 0) {
        wire_begin(&request, FRAME_SYNC);
        result = job_ask_init(&link, &request, storage, &answer, err);
    }
    close_fd(&link.fd);
    return result < 0 ? error_prefix(err, "the guest did not write out its shares") : 0;
}

/* The state first, since reading it can make KVM write to the guest's memory. */
static int send_rest(struct rounds_sender *sender, struct error *err)
{
    struct offer_part state = {0};

    sender->pause_began_ns = monotonic_ns();
    bool failed = sender_pause(&state, err) < 0 || begin_round(sender, err) < 0 ||
                  send_disks(sender, err) < 0 || send_memory(sender, err) < 0 ||
                  stream_add(sender->stream,
                             (struct migration_message){MESSAGE_STATE, .payload = state.bytes,
                                                        .length = state.length},
                             err) < 0;
    free(state.bytes);
    return failed ? -1 : stream_flush(sender->stream, err);
}

int sender_run_rounds(struct rounds_sender *sender, struct error *err)
{
    struct convergence *convergence = &sender->convergence;
    uint64_t disk_bytes = 0;

    if (!(sender->window = malloc(WINDOW_BYTES)))
        return error_memory(err);
    for (;;) {
        bool were_held = convergence->holds_disks;

        if (were_held)
            sender->stream->idle_ms = HELD_IDLE_MS;
        if (begin_round(sender, err) < 0)
            return -1;
        if (!is_first_round(sender) &&
            convergence_judge(convergence, sender->pending.bytes,
                              any_needs_scan(sender) ? disk_bytes + 1 : 0))
            return send_rest(sender, err);
        if (send_round(sender, &disk_bytes, err) < 0 ||
            (convergence->holds_disks && !were_held &&
             share_plan_any_writable(&sender->plan->shares) && write_out_shares(err) < 0))
            return -1;
    }
}
