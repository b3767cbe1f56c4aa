#include "host/keeper/trim_job.h"

#include "host/keeper/job_calls.h"
#include "host/keeper/meter.h"
#include "host/keeper/monitor_memory.h"

#include <string.h>

_Static_assert(TRIM_BATCH_BYTES / TRIM_RANGE_MIN_BYTES <= MEMORY_RANGES_MAX,
               "a batch is a request");

/* A trim touches all free memory, so a larger guest must have more to give. */
#define WORTH_PART 32

struct trim_talk {
    const struct trim_task *task;
    struct wire_link link;
    struct frame answer;
    struct page_set used;
    char storage[WIRE_FRAME_BYTES];
};

static int ask(struct trim_talk *talk, bool takes, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, FRAME_TRIM);
    wire_add_text(&request, "take", takes ? "1" : NULL);
    if (job_ask_init(&talk->link, &request, talk->storage, &talk->answer, err) == 0)
        return 0;
    if (strstr(err->message, UNKNOWN_REQUEST_TEXT))
        return error_config(err, "it comes from a snapshot of an earlier release of Thimble, whose "
                                 "init cannot give memory back; make the snapshot anew");
    return -1;
}

/*
 * The monitor checks each range against the guest's memory. A false one harms only the guest, but
 * their sum is the host's work, during which the monitor answers nothing else.
 */
static int discard(const struct frame *answer, struct error *err)
{
    struct memory_ranges ranges = {0};
    const char *length = NULL;

    for (const char *address; (address = frame_next(answer, "range", length)) &&
                              (length = frame_next(answer, "range", address));) {
        if (ranges.count == MEMORY_RANGES_MAX)
            return error_guest(err, "the guest named too many ranges of memory");

        struct memory_range range = {strtoull(address, NULL, 10), strtoull(length, NULL, 10)};
        if (range.length > TRIM_BATCH_BYTES - ranges.bytes)
            return error_guest(err, "the guest named more memory than a batch holds");
        ranges.items[ranges.count++] = range;
        ranges.bytes += range.length;
    }
    return memory_ask("Discard", NULL, &ranges, err);
}

/* How much the host holds for the guest beyond what the guest uses. */
static int measure_slack(struct page_set *used, uint64_t guests_bytes, uint64_t *slack_bytes,
                         struct error *err)
{
    if (memory_list_used(used, err) < 0)
        return -1;
    *slack_bytes = max_u64(used->bytes, guests_bytes) - guests_bytes;
    return 0;
}

/* The guest's last answer holds no batch, or its batch has been confirmed, when this succeeds. */
static int take_batches(struct trim_talk *talk, uint64_t wanted_bytes, struct error *err)
{
    const struct trim_task *task = talk->task;
    uint64_t before_bytes = meter_resident_bytes(task->monitor_pid);

    for (uint64_t left = task->plan->memory_bytes / TRIM_BATCH_BYTES + 2; left > 0; left--) {
        if (ask(talk, true, err) < 0)
            return -1;
        if (!frame_text(&talk->answer, "more"))
            return 0;
        if (discard(&talk->answer, err) < 0)
            return -1;
        if (!task->is_asked_for &&
            meter_resident_bytes(task->monitor_pid) + wanted_bytes <= before_bytes)
            break;
    }
    return ask(talk, false, err);
}

static int trim(struct trim_talk *talk, struct error *err)
{
    const struct trim_task *task = talk->task;
    uint64_t memory_bytes = task->plan->memory_bytes, slack_bytes;

    if (page_set_open(&talk->used, memory_bytes, err) < 0 || job_reach_init(&talk->link, err) < 0 ||
        ask(talk, false, err) < 0)
        return -1;

    uint64_t guests_bytes =
        memory_bytes - min_u64(frame_number(&talk->answer, "free_bytes", 0), memory_bytes);
    if (measure_slack(&talk->used, guests_bytes, &slack_bytes, err) < 0)
        return -1;
    *task->stuck_bytes = min_u64(*task->stuck_bytes, slack_bytes);

    uint64_t wanted_bytes = slack_bytes - *task->stuck_bytes;
    if (!task->is_asked_for && wanted_bytes < max_u64(TRIM_WORTH_BYTES, memory_bytes / WORTH_PART))
        return ask(talk, false, err);
    if (take_batches(talk, wanted_bytes, err) < 0)
        return -1;
    return measure_slack(&talk->used, guests_bytes, task->stuck_bytes, err);
}

int trim_job_work(void *context, int channel_fd, struct error *err)
{
    struct trim_talk talk = {context};

    (void)channel_fd;
    return trim(&talk, err) < 0 ? error_prefix(err, "cannot trim guest %s", talk.task->plan->name)
                                : 0;
}
