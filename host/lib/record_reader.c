/* Reads a stored record: merges the kinds' files, and says where events are missing. */
#include "host/common/deadline.h"
#include "host/common/endings.h"
#include "host/common/file_helpers.h"
#include "host/common/json_values.h"
#include "host/common/record_files.h"
#include "host/common/registry.h"
#include "host/lib/revival.h"

#include <stdio.h>
#include <string.h>

/* How often a reader that waits looks again. A user has too few inotify instances for this. */
#define LOOK_AGAIN_MS 50
/* How long a keeper may take to write what it has been told so far. */
#define CATCH_UP_MS 2000
#define NO_FILE     UINT64_MAX

struct kind_reader {
    FILE *file;
    uint64_t file_number;
    uint64_t count;   /* How many of the kind's events have been given out, or told as lost. */
    json_t *event;    /* The next one, or NULL. */
    uint64_t place;   /* Its place among all events, from 1. */
    uint64_t ordinal; /* And among its kind's. */
};

struct thimble_record {
    int directory_fd;
    char name[GUEST_NAME_MAX_BYTES + 1];
    struct kind_reader kinds[EVENT_KIND_COUNT];
    uint64_t place;
    json_t *last; /* The last event that was given out. */
    char *text;   /* And its text. */
    char *line;
    size_t line_capacity;
};

/* A line with no newline is still being written, and is read again later. */
static void read_event(thimble_record *record, struct kind_reader *kind)
{
    while (kind->file && !kind->event) {
        off_t start = ftello(kind->file);
        ssize_t length = getline(&record->line, &record->line_capacity, kind->file);
        char *rest;

        if (length <= 0 || record->line[length - 1] != '\n') {
            fseeko(kind->file, start, SEEK_SET);
            fflush(kind->file);
            return;
        }
        kind->place = strtoull(record->line, &rest, 10);
        kind->ordinal = strtoull(rest, &rest, 10);
        kind->event = json_loads(rest, 0, NULL);
        if (!json_is_string(json_object_get(kind->event, "event"))) {
            json_decref(kind->event);
            kind->event = NULL;
        }
    }
}

/* Returns whether any kind went on to a later file, or found that file gone. */
static bool open_next_files(thimble_record *record)
{
    DIR *listing = list_directory(record->directory_fd);
    uint64_t next[EVENT_KIND_COUNT], number;
    bool has_moved = false;
    enum event_kind index;
    struct error ignored;

    memset(next, 0xff, sizeof(next));
    for (const char *name; listing && (name = next_entry(listing));) {
        if (record_file_parse_name(name, &index, &number) &&
            (record->kinds[index].file_number == NO_FILE ||
             number > record->kinds[index].file_number))
            next[index] = min_u64(next[index], number);
    }
    if (listing)
        closedir(listing);

    for (index = 0; index < EVENT_KIND_COUNT; index++) {
        struct kind_reader *kind = &record->kinds[index];

        /* Only after the listing: a file is complete once a later one exists. */
        read_event(record, kind);
        if (kind->event || next[index] == NO_FILE)
            continue;
        if (kind->file)
            fclose(kind->file);
        kind->file_number = next[index];
        int fd =
            open_regular(record->directory_fd, record_file_name(index, next[index]).text, &ignored);
        kind->file = fd < 0 ? NULL : fdopen(fd, "r");
        if (!kind->file)
            close_fd(&fd);
        has_moved = true;
    }
    return has_moved;
}

static struct kind_reader *earliest(thimble_record *record)
{
    struct kind_reader *first = NULL;

    for (struct kind_reader *kind = record->kinds; kind < record->kinds + EVENT_KIND_COUNT;
         kind++) {
        if (kind->event && (!first || kind->place < first->place))
            first = kind;
    }
    return first;
}

/* An event that was seen before a look at all files can have no earlier one still to come. */
static struct kind_reader *find_next(thimble_record *record)
{
    for (struct kind_reader *seen = NULL;;) {
        struct kind_reader *first = earliest(record);

        if (first && (first->place == record->place + 1 || first == seen))
            return first;
        while (open_next_files(record))
            ;
        if (!earliest(record))
            return NULL;
        seen = first;
    }
}

/* An event that is not in the files. It has the times of `neighbour`. Takes over `members`. */
static json_t *make_event(const thimble_record *record, const char *name, const json_t *neighbour,
                          json_t *members)
{
    json_t *event = json_pack("{ss sO* sO* ss ss}", "event", name, "utc_timestamp_ms",
                              json_object_get(neighbour, "utc_timestamp_ms"), "monotonic_ns",
                              json_object_get(neighbour, "monotonic_ns"), "id", record->name,
                              "name", record->name);

    json_object_update_new(event, members);
    return event;
}

static json_t *take_next(thimble_record *record, struct kind_reader *kind)
{
    json_t *event = kind->event;

    if (kind->ordinal > kind->count + 1) {
        json_t *members =
            json_pack("{sI ss}", "count", (json_int_t)(kind->ordinal - kind->count - 1), "kind",
                      event_budgets[kind - record->kinds].name);

        kind->count = kind->ordinal - 1;
        return make_event(record, "lost", event, members);
    }
    record->place = kind->place;
    kind->count = kind->ordinal;
    kind->event = NULL;
    read_event(record, kind);
    return event;
}

/* Takes over `event`. */
static int give_out(thimble_record *record, json_t *event, const char **text,
                    struct thimble_error *error)
{
    struct error err;

    json_decref(record->last);
    free(record->text);
    record->last = json_incref(event);
    *text = record->text = json_take_export(event, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!record->text && error_memory(&err))
        return error_export(&err, error);
    return THIMBLE_RECORD_EVENT;
}

static bool has_given_end(const thimble_record *record)
{
    return strcmp(json_string_value(json_object_get(record->last, "event")) ?: "", "end") == 0;
}

int thimble_record_read(thimble_record *record, const char **event, int timeout_ms,
                        struct thimble_error *error)
{
    uint64_t deadline_ns = deadline_of_timeout(timeout_ms);
    struct kind_reader *kind;

    *event = NULL;
    while (!(kind = find_next(record)) && records_has_writer(record->directory_fd)) {
        if (deadline_passed(deadline_ns))
            return THIMBLE_RECORD_NONE;
        poll_until(NULL, 0, min_u64(deadline_ns, deadline_after(LOOK_AGAIN_MS)));
    }
    /* The writer may have added its last events between the two looks. */
    if (kind || (kind = find_next(record)))
        return give_out(record, take_next(record, kind), event, error);
    if (has_given_end(record))
        return THIMBLE_RECORD_END;

    json_t *members = json_pack("{ss ss}", "reason", "error", "message",
                                "the record breaks off here: " ENDING_KEEPER_KILLED
                                ", or the state directory was full");
    return give_out(record, make_event(record, "end", record->last, members), event, error);
}

/* Notes are not answered, but a keeper has taken the earlier ones when it answers this. */
static void let_keeper_catch_up(int registry_fd, const char *name)
{
    struct wire_buffer request = {0};
    struct control_message answer;
    struct error ignored;
    thimble_guest guest = {.fd = revival_connect(registry_fd, name, &ignored)};

    if (guest.fd < 0)
        return;
    control_begin(&request, CONTROL_DESCRIBE);
    int answer_fd = guest_call(&guest, &request, deadline_after(CATCH_UP_MS), &answer, &ignored);
    close_fd(&answer_fd);
    close_fd(&guest.fd);
}

static int open_record(const char *name, struct error *err)
{
    AUTO_CLOSE int registry_fd = check_guest_name(name, err) < 0 ? -1 : registry_open(true, err);
    struct error ignored;

    if (registry_fd < 0)
        return -1;
    let_keeper_catch_up(registry_fd, name);

    /* An earlier guest's record must not pass for that of one which keeps none. */
    AUTO_CLOSE int fd = records_open(registry_fd, name, err);
    bool is_unwritten =
        fd < 0 ? error_code(err) == THIMBLE_ERROR_NOT_FOUND : !records_has_writer(fd);
    AUTO_CLOSE int keeper_fd = is_unwritten ? registry_connect(registry_fd, name, &ignored) : -1;
    if (keeper_fd >= 0)
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                           "guest %s keeps no record: it is a `thimble run` with no --name, an "
                           "earlier release started it, or the state directory was full",
                           name);
    return take_fd(&fd);
}

thimble_record *thimble_record_open(const char *name, struct thimble_error *error)
{
    struct error err;
    AUTO_CLOSE int fd = open_record(name, &err);
    thimble_record *record = fd < 0 ? NULL : calloc(1, sizeof(*record));

    if (!record) {
        if (fd >= 0)
            error_memory(&err);
        error_export(&err, error);
        return NULL;
    }
    record->directory_fd = take_fd(&fd);
    snprintf(record->name, sizeof(record->name), "%s", name);
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        record->kinds[i].file_number = NO_FILE;
    return record;
}

void thimble_record_close(thimble_record *record)
{
    if (!record)
        return;
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++) {
        if (record->kinds[i].file)
            fclose(record->kinds[i].file);
        json_decref(record->kinds[i].event);
    }
    close_fd(&record->directory_fd);
    json_decref(record->last);
    free(record->text);
    free(record->line);
    free(record);
}
