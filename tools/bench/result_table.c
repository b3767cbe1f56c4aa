#include "tools/bench/result_table.h"

#include "host/common/public_error.h"
#include "tools/bench/benchmark_kinds.h"

#include <stdarg.h>
#include <string.h>

#define LINE_BYTES      8192
#define LABEL_WIDTH_MAX 80
#define INITCALLS_SHOWN 15

struct table {
    FILE *file;
    const json_t *result, *cases;
    int label_width;
};

#define for_each_case(subject, table)                                                              \
    for (size_t place = 0; ((subject) = json_array_get((table)->cases, place)); place++)

/* All text goes through here, since some came from a guest or a file. */
PRINTF_LIKE(2) static void put(const struct table *table, const char *format, ...)
{
    char text[LINE_BYTES], clean[LINE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_sanitize(clean, sizeof(clean), text, strlen(text));
    fputs(clean, table->file);
}

static void end_line(const struct table *table)
{
    fputc('\n', table->file);
}

#define put_line(table, ...) (put(table, __VA_ARGS__), end_line(table))

static void put_interval(const struct table *table, const json_t *interval, int digits)
{
    if (json_is_array(interval))
        put(table, "  %.*f to %.*f", digits, json_number_value(json_array_get(interval, 0)), digits,
            json_number_value(json_array_get(interval, 1)));
    else
        put(table, "  (needs %d runs)", INTERVAL_SAMPLES_MIN);
}

static void print_given(const struct table *table, const char *title, const char *key)
{
    if (result_at(table->result, key))
        put_line(table, "%s: %s", title, result_text(table->result, key));
}

static void print_heading(const struct table *table)
{
    const json_t *result = table->result, *notes = result_at(result, "notes");

    put_line(table, "Host: %s, %.0f CPU%s, Linux %s on %s, transparent huge pages: %s",
             result_text(result, "host.cpu"), result_number(result, "host.cpus"),
             result_number(result, "host.cpus") > 1 ? "s" : "", result_text(result, "host.linux"),
             result_text(result, "host.architecture"),
             result_text(result, "host.transparent_huge_pages"));
    if (result_caveat(result))
        put_line(table, "%s", result_caveat(result));
    print_given(table, "File system of $TMPDIR", "file_system");
    print_given(table, "Image", "rootfs");
    print_given(table, "Scratch disk", "scratch");
    print_given(table, "Set-up", "setup");
    print_given(table, "Workload", "workload");
    for (size_t i = 0; i < json_array_size(notes); i++) {
        if (json_is_string(json_array_get(notes, i)))
            put_line(table, "%s", json_string_value(json_array_get(notes, i)));
    }
}

/* Of the cases that have it. */
static void print_series(const struct table *table, const char *title, const char *key)
{
    const json_t *subject;
    bool any = false;

    for_each_case (subject, table)
        any |= result_at(subject, key) != NULL;
    if (!any)
        return;
    end_line(table);
    put_line(table, "%s, in %s", title, result_unit(table->result));
    put_line(table, "  %-*s %6s %9s %9s %9s %9s  %s", table->label_width, "", "runs", "min",
             "median", "p95", "p99", "median, 95% CI");
    for_each_case (subject, table) {
        const json_t *series = result_at(subject, key);

        if (!series)
            continue;
        put(table, "  %-*s %6zu %9.2f %9.2f %9.2f %9.2f", table->label_width,
            result_text(subject, "label"), json_array_size(result_at(series, "samples_ms")),
            result_number(series, "min_ms"), result_number(series, "median_ms"),
            result_number(series, "p95_ms"), result_number(series, "p99_ms"));
        put_interval(table, result_at(series, "median_ci95_ms"), 2);
        end_line(table);
    }
}

static const char *label_at(const struct table *table, const json_t *comparison, const char *key)
{
    size_t place = (size_t)json_integer_value(result_at(comparison, key));

    return result_text(json_array_get(table->cases, place), "label");
}

static void print_comparisons(const struct table *table)
{
    const json_t *comparisons = result_at(table->result, "comparisons");
    int width = table->label_width;

    if (json_array_size(comparisons) == 0)
        return;
    end_line(table);
    put_line(table, "  %-*s   %-*s %7s %10s  %s", width, "Medians", width, "", "ratio",
             "difference", "ratio, 95% CI");
    for (size_t i = 0; i < json_array_size(comparisons); i++) {
        const json_t *comparison = json_array_get(comparisons, i);

        put(table, "  %-*s / %-*s %7.3f %+10.2f", width, label_at(table, comparison, "case"), width,
            label_at(table, comparison, "reference"), result_number(comparison, "ratio"),
            result_number(comparison, "difference_ms"));
        put_interval(table, result_at(comparison, "ratio_ci95"), 3);
        end_line(table);
    }
}

static void print_counts(const struct table *table, const char *title, json_t *counts)
{
    const char *name, *separator = "";
    json_t *count;

    if (!counts)
        return;
    put(table, "  %-13s", title);
    json_object_foreach(counts, name, count)
    {
        if (json_number_value(count) == 0)
            continue;
        put(table, "%s%s %.0f", separator, name, json_number_value(count));
        separator = ", ";
    }
    end_line(table);
}

static void print_times(const struct table *table, const json_t *list, size_t most)
{
    for (size_t i = 0; i < min_u64(json_array_size(list), most); i++)
        put_line(table, "  %13s%8.2f  %s", "", result_number(json_array_get(list, i), "ms"),
                 result_text(json_array_get(list, i), "name"));
}

static void print_missing_layers(const struct table *table, json_t *missing)
{
    const char *layer;
    json_t *reason;

    json_object_foreach(missing, layer, reason)
    {
        put_line(table, "  %-13sno %s: %s", "Jail", layer,
                 json_is_string(reason) ? json_string_value(reason) : "");
    }
}

static void print_guest(const struct table *table, const json_t *subject)
{
    const char *release = result_text(subject, "kernel.release");

    for (size_t i = 0; i < STARTS; i++) {
        if (strcmp(result_text(subject, "start"), start_kinds[i].name) == 0)
            put_line(table, "  %-13s%s: %s", "Start", start_kinds[i].name, start_kinds[i].meaning);
    }
    put_line(table, "  %-13s%.0f vCPU, %.0f MiB, %s%s, SHA-256 %.16s", "Guest",
             result_number(subject, "cpus"), result_number(subject, "memory_bytes") / MIB,
             release[0] ? "Linux " : "kernel", release, result_text(subject, "kernel.sha256"));
    if (result_text(subject, "kernel.command_line")[0])
        put_line(table, "  %-13s%s", "Arguments", result_text(subject, "kernel.command_line"));
    if (json_is_false(result_at(subject, "reseeds")))
        put_line(table, "  %-13soff, so that every monitor's clone does the same work",
                 "Reseeding");
}

static void print_case(const struct table *table, const json_t *subject)
{
    const json_t *profile = result_at(subject, "profile");
    const char *unit = result_unit(table->result);

    end_line(table);
    put_line(table, "%s", result_text(subject, "label"));
    print_guest(table, subject);
    print_missing_layers(table, result_at(profile, "jail.missing"));
    if (result_number(subject, "parallel") > 1)
        put_line(table, "  %-13s%.1f guests a second", "Rate",
                 result_number(subject, "guests_per_second"));
    if (result_at(profile, "memory"))
        put_line(table, "  %-13s%.0f KiB private, %.0f KiB resident, without the guest's", "Memory",
                 result_number(profile, "memory.private_kib"),
                 result_number(profile, "memory.resident_kib"));
    print_counts(table, "KVM counts", result_at(profile, "kvm_exits"));
    print_counts(table, "To monitor", result_at(profile, "monitor_exits"));
    put(table, "  %-13s%8.2f  %s in a profiled run", "Phases", result_number(profile, "total_ms"),
        unit);
    if (result_at(profile, "first_instruction_ms"))
        put(table, ", %.2f before the first instruction",
            result_number(profile, "first_instruction_ms"));
    end_line(table);
    print_times(table, result_at(profile, "phases"), SIZE_MAX);

    const json_t *initcalls = result_at(subject, "initcalls");
    double total_ms = 0;
    for (size_t i = 0; i < json_array_size(initcalls); i++)
        total_ms += result_number(json_array_get(initcalls, i), "ms");
    if (initcalls)
        put_line(table, "  %-13s%8.2f  %s in %zu calls", "Initcalls", total_ms, unit,
                 json_array_size(initcalls));
    print_times(table, initcalls, INITCALLS_SHOWN);
}

void table_print(FILE *file, const json_t *result)
{
    struct table table = {file, result, result_at(result, "cases"), (int)strlen("Medians")};
    const json_t *subject;

    for_each_case (subject, &table) {
        size_t width = min_u64(strlen(result_text(subject, "label")), LABEL_WIDTH_MAX);

        table.label_width = (int)max_u64((size_t)table.label_width, width);
    }
    print_heading(&table);
    for_each_case (subject, &table)
        print_case(&table, subject);
    print_series(&table, "Exec to exit", "exit");
    print_series(&table, "The pause of the guest that is forked", "pause");
    print_series(&table, result_title(result), "ready");
    print_comparisons(&table);
}
