#include "host/keeper/record.h"

#include "host/keeper/json.h"

#include <fcntl.h>
#include <string.h>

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

static void catch_up(struct event_record *record)
{
    size_t length;

    if (record->unsent_bytes > 0)
        start_line(record, record->unsent, record->unsent_bytes);
    if (record->unsent_bytes > 0 || record->lost == 0)
        return;

    json_t *count = json_pack("{sI}", "count", (json_int_t)record->lost);
    AUTO_FREE char *line = line_of(new_event(record, "lost", count), &length);
    if (line && start_line(record, line, length))
        record->lost = 0;
}

static void take_room(struct fd_watch *watch)
{
    catch_up(CONTAINER_OF(watch, struct event_record, room));
}

void record_init(struct event_record *record, struct reactor *reactor, int fd, const char *name)
{
    *record = (struct event_record){reactor, fd, name, .room = {-1, take_room}};
}

void record_line(struct event_record *record, const char *line, size_t length)
{
    if (record->fd < 0)
        return;
    catch_up(record);
    if (record->unsent_bytes > 0 || record->lost > 0 || !line || !start_line(record, line, length))
        record->lost++;
}

void record_object(struct event_record *record, json_t *event)
{
    size_t length;
    AUTO_FREE char *line = line_of(event, &length);

    record_line(record, line, length);
}

void record_event(struct event_record *record, const char *event, json_t *members)
{
    if (record->fd >= 0)
        record_object(record, new_event(record, event, members));
    else
        json_decref(members);
}

void record_end(struct event_record *record, const struct thimble_end *end)
{
    static const char *const reasons[] = {
        [THIMBLE_END_STOPPED] = "stopped", [THIMBLE_END_POWEROFF] = "poweroff",
        [THIMBLE_END_TIMEOUT] = "timeout", [THIMBLE_END_CRASH] = "crash",
        [THIMBLE_END_ERROR] = "error",
    };

    if (record->fd < 0)
        return;

    /* A pipe is enlarged, since there is no later chance to write to it. */
    int size_bytes = fcntl(record->fd, F_GETPIPE_SZ);
    if (size_bytes > 0)
        fcntl(record->fd, F_SETPIPE_SZ, size_bytes + (int)record->unsent_bytes + 1);
    record_event(
        record, "end",
        json_pack("{ss so*}", "reason", reasons[end->reason], "message", json_text(end->message)));
}
