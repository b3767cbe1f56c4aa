#include "client/keeper/record.h"

#include "client/keeper/json.h"

#include <fcntl.h>
#include <string.h>

/* Returns false if no byte was taken. Otherwise what is left of the line is kept. */
static bool start_line(struct record *record, const char *line, size_t length)
{
    ssize_t written = write(record->fd, line, length);

    record->awaits_room = written < 0 ? errno == EAGAIN : (size_t)written < length;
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

static json_t *new_event(const struct record *record, const char *name, json_t *members)
{
    json_t *event = json_pack("{ss sI sI ss ss}", "event", name, "utc_timestamp_ms",
                              (json_int_t)(clock_ns(CLOCK_REALTIME) / NS_PER_MS), "monotonic_ns",
                              (json_int_t)monotonic_ns(), "id", record->name, "name", record->name);

    json_object_update_new(event, members);
    return event;
}

void record_take_room(struct record *record)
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

void record_line(struct record *record, const char *line, size_t length)
{
    if (record->fd < 0)
        return;
    record_take_room(record);
    if (record->unsent_bytes > 0 || record->lost > 0 || !line || !start_line(record, line, length))
        record->lost++;
}

void record_object(struct record *record, json_t *event)
{
    size_t length;
    AUTO_FREE char *line = line_of(event, &length);

    record_line(record, line, length);
}

void record_event(struct record *record, const char *event, json_t *members)
{
    if (record->fd >= 0)
        record_object(record, new_event(record, event, members));
    else
        json_decref(members);
}

void record_make_room(const struct record *record)
{
    int size_bytes = record->fd < 0 ? -1 : fcntl(record->fd, F_GETPIPE_SZ);

    if (size_bytes > 0)
        fcntl(record->fd, F_SETPIPE_SZ, size_bytes + (int)record->unsent_bytes + 1);
}
