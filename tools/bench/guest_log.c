#include "tools/bench/guest_log.h"

#include "host/common/values.h"
#include "tools/bench/guest/bench_protocol.h"
#include "tools/bench/result.h"

#include <string.h>

#define INITCALLS_MAX 8192

struct initcall {
    char name[96];
    uint64_t address; /* 0 if the kernel gave a name. */
    uint64_t begin_ns, time_ns;
};

void guest_log_value(const char *output, const char *prefix, char *value, size_t size)
{
    const char *found = strstr(output, prefix);
    const char *rest = found ? found + strlen(prefix) : "";

    snprintf(value, size, "%.*s", (int)strcspn(rest, "\r\n"), rest);
}

/* Returns the message of the next record, or NULL. */
static const char *next_record(const char *output, uint64_t *time_ns)
{
    const char *record = strstr(output, INIT_RECORD);
    char *message;

    if (!record)
        return NULL;
    *time_ns = strtoull(record + strlen(INIT_RECORD), &message, 10) * NS_PER_US;
    return message + (*message == ' ');
}

bool guest_log_time(const char *output, const char *prefix, size_t index, uint64_t *time_ns)
{
    while ((output = next_record(output, time_ns))) {
        if (skip_prefix(output, prefix) && index-- == 0)
            return true;
    }
    return false;
}

static size_t gather_initcalls(const char *output, struct initcall *calls)
{
    size_t count = 0;
    uint64_t time_ns;
    bool begun = false;

    while (count < INITCALLS_MAX && (output = next_record(output, &time_ns))) {
        const char *name = skip_prefix(output, LOG_INITCALL_BEGIN);
        struct initcall *call = &calls[count];

        if (name) {
            snprintf(call->name, sizeof(call->name), "%.*s", (int)strcspn(name, "+ \r\n"), name);
            call->address = skip_prefix(name, "0x") ? strtoull(name, NULL, 16) : 0;
            call->begin_ns = time_ns;
            begun = true;
        } else if (begun && skip_prefix(output, LOG_INITCALL_END)) {
            call->time_ns = time_ns - min_u64(call->begin_ns, time_ns);
            begun = false;
            count++;
        }
    }
    return count;
}

/* A line is "ADDRESS KIND NAME". Of the functions at one address the last counts. */
static void name_initcalls(struct initcall *calls, size_t count, FILE *symbols)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    while (getline(&line, &capacity, symbols) > 0) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16);

        if (!address || !(skip_prefix(rest, " t ") || skip_prefix(rest, " T ")))
            continue;
        for (struct initcall *call = calls; call < calls + count; call++) {
            if (call->address == address)
                guest_log_value(rest + strlen(" t "), "", call->name, sizeof(call->name));
        }
    }
}

static int slowest_first(const void *left, const void *right)
{
    const struct initcall *a = left, *b = right;

    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? 1 : -1;
    return (a->begin_ns > b->begin_ns) - (a->begin_ns < b->begin_ns);
}

json_t *guest_log_initcalls(const char *output, FILE *symbols)
{
    AUTO_FREE struct initcall *calls = calloc(INITCALLS_MAX, sizeof(*calls));

    if (!calls)
        return NULL;

    size_t count = gather_initcalls(output, calls);
    if (symbols)
        name_initcalls(calls, count, symbols);
    qsort(calls, count, sizeof(*calls), slowest_first);

    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_pack("{so so}", "name", result_string(calls[i].name), "ms",
                                              result_ms(calls[i].time_ns)));
    return list;
}
