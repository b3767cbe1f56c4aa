/* thimble events: a guest's record, as JSON lines or for people. */
#include "host/cli/flags.h"
#include "host/cli/json_show.h"

#include <stdio.h>
#include <string.h>

#define MS_PER_S 1000

static bool is_listed(const char *key, const char *const *list)
{
    while (*list && strcmp(*list, key) != 0)
        list++;
    return *list != NULL;
}

/* As KEY=VALUE, but for the empty ones, those that every event has, and the `shown`. */
static void show_members(struct shown_line *line, json_t *object, const char *const *shown)
{
    static const char *const common[] = {
        "event", "utc_timestamp_ms", "monotonic_ns", "id", "name", "number", NULL};
    const char *key;
    json_t *value;

    json_object_foreach(object, key, value)
    {
        if (is_listed(key, common) || is_listed(key, shown) || json_is_null(value) ||
            (json_is_array(value) && json_array_size(value) == 0))
            continue;
        show(line, " %s=", key);
        show_value(line, value);
    }
}

static void show_start(struct shown_line *line, json_t *event)
{
    json_t *annotation = json_object_get(event, "annotation");
    json_t *policy = json_object_get(annotation, "policy");
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe(policy, next, key, value)
    {
        if (json_is_integer(value) && json_integer_value(value) == 0)
            json_object_del(policy, key);
    }
    show_members(line, annotation, (const char *const[]){"policy", NULL});
    show_members(line, policy, (const char *const[]){NULL});
}

static void show_command(struct shown_line *line, json_t *event)
{
    struct shown_line rest = {0};

    show(line, " ");
    show_arguments(line, event);
    show_members(&rest, event, (const char *const[]){"arguments", "truncated", "env", NULL});
    if (rest.length > 0)
        show(line, "  (%s)", rest.text + 1);
}

static void show_exit(struct shown_line *line, json_t *event)
{
    show_members(line, event, (const char *const[]){"metrics", NULL});
}

static void show_lost(struct shown_line *line, json_t *event)
{
    const char *kind = json_string_value(json_object_get(event, "kind")) ?: "";

    show(line, " %lld events were dropped%s%s", number_member(event, "count"),
         kind[0] ? " of the kind " : "", kind);
}

static void show_any(struct shown_line *line, json_t *event)
{
    show_members(line, event, (const char *const[]){NULL});
}

static void print_event(json_t *event)
{
    static const struct {
        const char *name;
        void (*show)(struct shown_line *line, json_t *event);
    } layouts[] = {
        {"start", show_start}, {"command", show_command}, {"exit", show_exit},
        {"lost", show_lost},   {"phase", NULL},           {NULL, show_any},
    };
    const char *name = text_member(event, "event");
    long long time_ms = number_member(event, "utc_timestamp_ms");
    char date[sizeof("1970-01-01T00:00:00")] = "";
    struct shown_line line = {0};
    struct tm parts;
    size_t index = 0;

    while (layouts[index].name && strcmp(layouts[index].name, name) != 0)
        index++;
    if (!layouts[index].show)
        return;
    if (gmtime_r(&(time_t){time_ms / MS_PER_S}, &parts) &&
        strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%S", &parts) > 0)
        show(&line, "%s.%03lldZ  ", date, time_ms % MS_PER_S);
    show(&line, "%-16s", name);
    if (number_member(event, "number"))
        show(&line, " #%lld", number_member(event, "number"));
    layouts[index].show(&line, event);
    while (line.length > 0 && line.text[line.length - 1] == ' ')
        line.text[--line.length] = '\0';
    puts(line.text);
}

static int print_record(thimble_record *record, bool follows, bool as_json,
                        struct thimble_error *error)
{
    for (;;) {
        const char *text;
        int result = thimble_record_read(record, &text, 0, error);

        if (result == THIMBLE_RECORD_NONE && follows && fflush(stdout) == 0)
            result = thimble_record_read(record, &text, -1, error);
        if (result != THIMBLE_RECORD_EVENT)
            return result < 0 ? report(error) : 0;
        if (as_json) {
            puts(text);
        } else {
            json_t *event = json_loads(text, 0, NULL);

            print_event(event);
            json_decref(event);
        }
        if (ferror(stdout))
            return complain("cannot write the output: %m");
    }
}

int command_events(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"follow", NULL, "go on printing until the guest ends"},
        {"json", NULL, "print one JSON object a line, with all details"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME", "Print what a guest was granted, what happened in it, and how it ended.", flags,
        .least = 1, .most = 1};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    thimble_record *record = thimble_record_open(invocation.operands[0], &error);
    status = record ? print_record(record, invocation_flag(&invocation, "follow") != NULL,
                                   invocation_flag(&invocation, "json") != NULL, &error)
                    : report(&error);
    thimble_record_close(record);
    return status;
}
