#include "tools/trace/replay/replay_report.h"

#include "tools/trace/replay/trace_print.h"

#include <inttypes.h>

static const struct column {
    const char *name;
    enum record_type type;
} columns[] = {
    {"reads", RECORD_READ},    {"writes", RECORD_WRITE}, {"turns", RECORD_TURN},
    {"fetches", RECORD_FETCH}, {"stores", RECORD_STORE}, {"interrupts", RECORD_INTERRUPT},
};

static const struct {
    const char *name, *text;
} endings[TRACE_ENDINGS] = {
    [TRACE_EXITED] = {"exit", "up to the monitor's exit"},
    [TRACE_FULL] = {"limit", "up to the trace's size limit"},
    [TRACE_CUT] = {"part", "part of a run"},
};

static const char *device_name(const struct trace_cursor *cursor)
{
    return cursor->trace->names[cursor->record.device];
}

static void print_place_json(const struct trace_cursor *cursor)
{
    printf("\"index\": %" PRIu64 ", \"at\": %zu, \"device\": \"%s\"", cursor->index, cursor->at,
           device_name(cursor));
}

void report_records(const struct trace *trace, int device, bool json)
{
    for (struct trace_cursor cursor = trace_cursor(trace, device);
         cursor_next(&cursor) && !ferror(stdout);) {
        if (json) {
            putchar('{');
            print_place_json(&cursor);
            fputs(", ", stdout);
            record_print_json(stdout, &cursor.record);
            puts("}");
        } else {
            /* What a thread began stands out from what followed from it. */
            printf("%7" PRIu64 "  %-7s  %s", cursor.index, device_name(&cursor),
                   cursor.record.type < RECORD_WAIT ? "" : "  ");
            record_print(stdout, &cursor.record, 0);
            putchar('\n');
        }
    }
}

static size_t first_difference(const struct record *recorded, const struct record *instead)
{
    const uint8_t *a = recorded->bytes, *b = instead->bytes;

    for (size_t i = 0;
         b && recorded->type == instead->type && i < recorded->length && i < instead->length; i++) {
        if (a[i] != b[i])
            return i;
    }
    return 0;
}

static void print_divergence(const struct play *play)
{
    size_t from = first_difference(&play->last.record, &play->instead);

    printf("%s diverges at record %" PRIu64 ":\n  recorded: ", device_name(&play->last),
           play->last.index);
    record_print(stdout, &play->last.record, from);
    fputs("\n  replayed: ", stdout);
    if (play->instead.type == RECORD_END)
        fputs("nothing; the device had finished", stdout);
    else
        record_print(stdout, &play->instead, from);
    putchar('\n');
}

static enum trace_ending ending_of(const struct trace *trace)
{
    return trace->has_end ? trace->end.values[0] : TRACE_CUT;
}

static void print_text(const struct trace *trace, const struct play *plays, unsigned count,
                       const struct play *first)
{
    printf("%" PRIu64 " records, %s", trace->record_count, endings[ending_of(trace)].text);
    if (ending_of(trace) == TRACE_EXITED)
        printf(" with status %" PRId64, trace->end.values[1]);
    printf("\n%-8s", "device");
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
        printf(" %10s", columns[i].name);
    putchar('\n');
    for (const struct play *play = plays; play < plays + count; play++) {
        printf("%-8s", trace->names[play->last.device]);
        for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
            printf(" %10" PRIu64, play->counts[columns[i].type]);
        putchar('\n');
    }
    for (const struct play *play = plays; play < plays + count; play++) {
        for (const struct play_fault *fault = play->faults;
             fault < play->faults + play->fault_count; fault++)
            printf("%s faults at record %" PRIu64 " (%" PRIu64 " in all): %s\n",
                   trace->names[play->last.device], fault->first_index, fault->count,
                   fault->reason);
    }
    if (first)
        print_divergence(first);
    else
        puts("Every output is as it was recorded.");
}

/* The reasons are the device code's own texts, not the trace's. */
static void print_device_json(const struct trace *trace, const struct play *play)
{
    printf("{\"name\": \"%s\", \"same\": %s", trace->names[play->last.device],
           play->outcome == PLAY_SAME ? "true" : "false");
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
        printf(", \"%s\": %" PRIu64, columns[i].name, play->counts[columns[i].type]);
    fputs(", \"faults\": [", stdout);
    for (unsigned i = 0; i < play->fault_count; i++)
        printf("%s{\"reason\": \"%s\", \"index\": %" PRIu64 ", \"count\": %" PRIu64 "}",
               i ? ", " : "", play->faults[i].reason, play->faults[i].first_index,
               play->faults[i].count);
    fputs("]}", stdout);
}

static void print_divergence_json(const struct play *play)
{
    putchar('{');
    print_place_json(&play->last);
    fputs(", \"recorded\": {", stdout);
    record_print_json(stdout, &play->last.record);
    fputs("}, \"replayed\": ", stdout);
    if (play->instead.type == RECORD_END) {
        fputs("null}", stdout);
        return;
    }
    putchar('{');
    record_print_json(stdout, &play->instead);
    fputs("}}", stdout);
}

static void print_json(const struct trace *trace, const struct play *plays, unsigned count,
                       const struct play *first)
{
    printf("{\"format\": %d, \"records\": %" PRIu64 ", \"ending\": \"%s\"", TRACE_FORMAT,
           trace->record_count, endings[ending_of(trace)].name);
    if (ending_of(trace) == TRACE_EXITED)
        printf(", \"exit_status\": %" PRId64, trace->end.values[1]);
    fputs(", \"devices\": [", stdout);
    for (unsigned i = 0; i < count; i++) {
        fputs(i ? ", " : "", stdout);
        print_device_json(trace, &plays[i]);
    }
    fputs("], \"divergence\": ", stdout);
    if (first)
        print_divergence_json(first);
    else
        fputs("null", stdout);
    puts("}");
}

void report_plays(const struct trace *trace, const struct play *plays, unsigned count,
                  const struct play *first, bool json)
{
    (json ? print_json : print_text)(trace, plays, count, first);
}
