#include "host/keeper/record.h"

#include "host/keeper/json.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

/* How fast --events takes a kind of event that has used up its burst. */
#define TRICKLE_BYTES_PER_S KIB

/* Any other event of the keeper's is EVENTS_OTHER. */
static const struct {
    const char *event;
    enum event_kind kind;
} kinds[] = {
    {"share_change", EVENTS_SHARES},
    {"connection", EVENTS_CONNECTIONS},
    {"lookup", EVENTS_CONNECTIONS},
    {"egress", EVENTS_CONNECTIONS},
    {"egress_end", EVENTS_CONNECTIONS},
    {"request", EVENTS_CONNECTIONS},
    {"policy", EVENTS_COMMANDS},
    {"command", EVENTS_COMMANDS},
    {"command_detached", EVENTS_COMMANDS},
    {"command_end", EVENTS_COMMANDS},
    {"copy", EVENTS_COMMANDS},
    {"copy_end", EVENTS_COMMANDS},
    {"out_of_memory", EVENTS_COMMANDS},
    {"sleep", EVENTS_LIFE},
    {"sleep_failed", EVENTS_LIFE},
    {"sleep_not_kept", EVENTS_LIFE},
    {"wake", EVENTS_LIFE},
    {"migration_failed", EVENTS_LIFE},
    {"fork", EVENTS_LIFE},
    {"template_failed", EVENTS_LIFE},
    {"end", EVENTS_LIFE},
};

static void await_room(struct event_record *record, bool wanted)
{
    if (!wanted)
        reactor_close(record->reactor, &record->room);
    else if (record->room.fd < 0)
        reactor_watch(record->reactor, &record->room, fcntl(record->fd, F_DUPFD_CLOEXEC, 0),
                      EPOLLOUT);
}

/* Returns false if no byte was taken. Otherwise what is left of the line is kept. */
static bool start_line(struct event_record *record, const char *line, size_t length)
{
    ssize_t written = write(record->fd, line, length);

    await_room(record, written < 0 ? errno == EAGAIN : (size_t)written < length);
    if (written <= 0)
        return false;

    size_t left = length - (size_t)written;
    char *rest = left ? malloc(left) : NULL;
    if (rest)
        memcpy(rest, line + written, left);
    free(record->unsent);
    record->unsent = rest;
    record->unsent_bytes = rest ? left : 0;
    return true;
}

/* Takes over `event`. The line is to be freed; NULL if memory ran out. */
static char *line_of(json_t *event, size_t *length)
{
    char *line = json_take_text(event);

    *length = line ? strlen(line) + 1 : 0;
    if (line)
        line[*length - 1] = '\n';
    return line;
}

static json_t *new_event(const struct event_record *record, const char *name, json_t *members)
{
    json_t *event = json_pack("{ss sI sI ss ss}", "event", name, "utc_timestamp_ms",
                              (json_int_t)(clock_ns(CLOCK_REALTIME) / NS_PER_MS), "monotonic_ns",
                              (json_int_t)monotonic_ns(), "id", record->name, "name", record->name);

    json_object_update_new(event, members);
    return event;
}

/* The line is to be freed. `kind` may be NULL. */
static char *line_of_loss(const struct event_record *record, uint64_t count, const char *kind,
                          size_t *length)
{
    json_t *members = json_pack("{sI ss*}", "count", (json_int_t)count, "kind", kind);

    return line_of(new_event(record, "lost", members), length);
}

static void catch_up(struct event_record *record)
{
    size_t length;

    if (record->unsent_bytes > 0)
        start_line(record, record->unsent, record->unsent_bytes);
    if (record->unsent_bytes > 0 || record->lost == 0)
        return;

    AUTO_FREE char *line = line_of_loss(record, record->lost, NULL, &length);
    if (line && start_line(record, line, length))
        record->lost = 0;
}

static void take_room(struct fd_watch *watch)
{
    catch_up(CONTAINER_OF(watch, struct event_record, room));
}

void record_init(struct event_record *record, struct reactor *reactor, int fd, const char *name)
{
    *record = (struct event_record){reactor, fd, name, .room = {-1, take_room},
                                    .pipe_bytes = fd < 0 ? 0 : fcntl(fd, F_GETPIPE_SZ)};
    record_store_open(&record->store, -1);
}

void record_keep(struct event_record *record, int registry_fd)
{
    record_store_open(&record->store, records_create(registry_fd, record->name));
}

void record_resume(struct event_record *record, int registry_fd)
{
    record_store_open(&record->store, records_reopen(registry_fd, record->name));
    record_store_resume(&record->store);
}

bool record_is_wanted(const struct event_record *record)
{
    return (record->fd >= 0 || record->store.directory_fd >= 0) && !record->has_ended;
}

/* The line stands for `count` events. */
static void send_line(struct event_record *record, const char *line, size_t length, uint64_t count)
{
    catch_up(record);
    if (record->unsent_bytes > 0 || record->lost > 0 || !line || !start_line(record, line, length))
        record->lost += count;
}

static void send_losses(struct event_record *record)
{
    for (size_t kind = 0; kind < EVENT_KIND_COUNT; kind++) {
        uint64_t count = record->allowances[kind].lost;
        size_t length;

        if (count == 0)
            continue;
        AUTO_FREE char *line = line_of_loss(record, count, event_budgets[kind].name, &length);
        send_line(record, line, length, count);
        record->allowances[kind].lost = 0;
    }
}

/* A flood must fill neither the host's disk nor a pipe, half of which is left to the others. */
static bool is_allowed(struct event_record *record, enum event_kind kind, size_t length)
{
    struct event_allowance *allowance = &record->allowances[kind];
    uint64_t elapsed_s = (monotonic_ns() - allowance->updated_ns) / NS_PER_S;
    int unread_bytes = 0;

    if (event_budgets[kind].burst_bytes == 0)
        return true;
    allowance->updated_ns += elapsed_s * NS_PER_S;
    allowance->spent_bytes -= min_u64(allowance->spent_bytes, elapsed_s * TRICKLE_BYTES_PER_S);
    if (allowance->spent_bytes + length > event_budgets[kind].burst_bytes ||
        (record->pipe_bytes > 0 && ioctl(record->fd, FIONREAD, &unread_bytes) == 0 &&
         unread_bytes > record->pipe_bytes / 2))
        return false;
    allowance->spent_bytes += length;
    return true;
}

static void store_line(struct event_record *record, enum event_kind kind, const char *line,
                       size_t length)
{
    size_t loss_length;
    AUTO_FREE char *loss =
        record->unstored ? line_of_loss(record, record->unstored, NULL, &loss_length) : NULL;

    if (loss && record_store_add(&record->store, EVENTS_LIFE, loss, loss_length))
        record->unstored = 0;
    if (!line || record->unstored > 0 || !record_store_add(&record->store, kind, line, length))
        record->unstored++;
}

/* `line` is NULL if memory ran out. */
static void add_line(struct event_record *record, enum event_kind kind, const char *line,
                     size_t length)
{
    if (record->store.directory_fd >= 0)
        store_line(record, kind, line, length);
    if (record->fd < 0)
        return;
    if (!is_allowed(record, kind, length)) {
        record->allowances[kind].lost++;
        return;
    }
    send_losses(record);
    send_line(record, line, length, 1);
}

void record_line(struct event_record *record, const char *line, size_t length)
{
    static const char refusal[] = "{\"event\":\"refusal\"", fault[] = "{\"event\":\"fault\"";
    bool is_refusal = line && (memmem(line, length, refusal, strlen(refusal)) ||
                               memmem(line, length, fault, strlen(fault)));

    if (record_is_wanted(record))
        add_line(record, is_refusal ? EVENTS_REFUSALS : EVENTS_LIFE, line, length);
}

void record_object(struct event_record *record, json_t *event)
{
    size_t length;
    AUTO_FREE char *line = line_of(event, &length);

    record_line(record, line, length);
}

static void add_event(struct event_record *record, enum event_kind kind, const char *event,
                      json_t *members)
{
    size_t length;

    if (!record_is_wanted(record)) {
        json_decref(members);
        return;
    }
    AUTO_FREE char *line = line_of(new_event(record, event, members), &length);
    add_line(record, kind, line, length);
}

void record_event(struct event_record *record, const char *event, json_t *members)
{
    size_t index = 0;

    while (index < ARRAY_SIZE(kinds) && strcmp(kinds[index].event, event) != 0)
        index++;
    add_event(record, index < ARRAY_SIZE(kinds) ? kinds[index].kind : EVENTS_OTHER, event, members);
}

void record_hearsay(struct event_record *record, const char *event, json_t *members)
{
    add_event(record, EVENTS_OTHER, event, members);
}

void record_end(struct event_record *record, const struct thimble_end *end)
{
    static const char *const reasons[] = {
        [THIMBLE_END_STOPPED] = "stopped", [THIMBLE_END_POWEROFF] = "poweroff",
        [THIMBLE_END_TIMEOUT] = "timeout", [THIMBLE_END_CRASH] = "crash",
        [THIMBLE_END_ERROR] = "error",
    };

    if (!record_is_wanted(record))
        return;

    /* A pipe is enlarged, since there is no later chance to write to it. */
    int size_bytes = fcntl(record->fd, F_GETPIPE_SZ);
    if (size_bytes > 0)
        fcntl(record->fd, F_SETPIPE_SZ, size_bytes + (int)record->unsent_bytes + 1);
    record_event(
        record, "end",
        json_pack("{ss so*}", "reason", reasons[end->reason], "message", json_text(end->message)));
    record->has_ended = true;
    record_store_close(&record->store);
}
