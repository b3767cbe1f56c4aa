#include "tools/bench/result.h"

#include "host/common/public_error.h"
#include "tools/bench/plan.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define SAVED_FORM     (JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10))
#define FILE_BYTES_MAX (256 * MIB)
/* Any time outside these is no measurement, and would spoil ratios and scales. */
#define SAMPLE_LEAST_MS 1e-3
#define SAMPLE_MOST_MS  1e9

json_t *result_string(const char *text)
{
    char line[2 * CMDLINE_BYTES];

    text_sanitize(line, sizeof(line), text, strlen(text));
    return json_string(line);
}

json_t *result_ms(uint64_t time_ns)
{
    uint64_t time_us = (time_ns + NS_PER_US / 2) / NS_PER_US;

    return json_real((double)time_us / 1000);
}

json_t *result_interval(bool known, struct interval interval)
{
    return known ? json_pack("[ff]", interval.low, interval.high) : json_null();
}

struct samples result_samples(const json_t *series)
{
    const json_t *times = json_object_get(series, "samples_ms");
    struct samples samples = {.count = json_array_size(times)};

    if (samples.count == 0 || !(samples.values = calloc(samples.count, sizeof(double))))
        return (struct samples){0};
    for (size_t i = 0; i < samples.count; i++) {
        samples.values[i] = json_number_value(json_array_get(times, i));
        if (samples.values[i] < SAMPLE_LEAST_MS || samples.values[i] > SAMPLE_MOST_MS) {
            free(samples.values);
            return (struct samples){0};
        }
    }
    samples_sort(samples);
    return samples;
}

json_t *result_series(json_t *samples_ms)
{
    json_auto_t *unsorted = json_pack("{so}", "samples_ms", samples_ms);
    struct samples samples = result_samples(unsorted);
    AUTO_FREE double *values = samples.values;
    struct interval interval = {0};

    if (!values)
        return NULL;
    bool known = samples_median_interval(samples, &interval);
    return json_pack("{sf sf sf sf sf so sO}", "min_ms", values[0], "median_ms",
                     samples_median(samples), "p95_ms", samples_percentile(samples, 95), "p99_ms",
                     samples_percentile(samples, 99), "max_ms", values[samples.count - 1],
                     "median_ci95_ms", result_interval(known, interval), "samples_ms", samples_ms);
}

double result_median(json_t *samples_ms)
{
    json_auto_t *series = result_series(json_incref(samples_ms));

    return result_number(series, "median_ms");
}

json_t *result_at(const json_t *value, const char *path)
{
    for (;;) {
        size_t length = strcspn(path, ".");
        json_t *member = json_object_getn(value, path, length);

        if (!path[length])
            return member;
        value = member;
        path += length + 1;
    }
}

double result_number(const json_t *value, const char *path)
{
    return json_number_value(result_at(value, path));
}

const char *result_text(const json_t *value, const char *path)
{
    const char *text = json_string_value(result_at(value, path));

    return text ? text : "";
}

static bool is_virtual(const json_t *result)
{
    return strcmp(result_text(result, "host.clock"), "virtual") == 0;
}

const char *result_caveat(const json_t *result)
{
    const char *platform = result_text(result, "host.platform");

    if (is_virtual(result))
        return "This host is an emulator in virtual time, 1 ns an instruction: good for ratios, "
               "not a hardware's times.";
    if (strcmp(platform, "emulator") == 0)
        return "This host is an emulator: these times say nothing of real hardware.";
    if (strcmp(platform, "hardware") != 0)
        return "This host is itself a virtual machine: exits cost far more here than on hardware.";
    return NULL;
}

const char *result_unit(const json_t *result)
{
    return is_virtual(result) ? "virtual ms" : "ms";
}

const char *result_title(const json_t *result)
{
    for (size_t i = 0; i < BENCHMARKS; i++) {
        if (strcmp(result_text(result, "benchmark"), benchmark_kinds[i].name) == 0)
            return benchmark_kinds[i].title;
    }
    return "Times of a benchmark that this Thimble does not know";
}

static int check(const json_t *result, struct error *err)
{
    const json_t *cases = json_object_get(result, "cases");

    if (result_number(result, "format") > RESULT_FORMAT)
        return error_config(err, "a newer Thimble wrote it; use that");
    if (result_number(result, "format") != RESULT_FORMAT || json_array_size(cases) == 0 ||
        json_array_size(cases) > 2 * (size_t)PLAN_CASES_MAX)
        return error_config(err, "it is no result of `thimble bench --output`");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        AUTO_FREE double *values =
            result_samples(json_object_get(json_array_get(cases, i), "ready")).values;

        if (!values)
            return error_config(err, "case %zu has no valid times; measure again", i);
    }
    return 0;
}

json_t *result_load(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    json_error_t syntax;
    struct stat info;
    FILE *file;

    if (fd < 0 || fstat(fd, &info) < 0 || !(file = fdopen(fd, "r"))) {
        error_config(err, "cannot open %s: %m", path);
        return NULL;
    }
    take_fd(&fd);

    bool fits = (uint64_t)info.st_size <= FILE_BYTES_MAX;
    json_auto_t *result = fits ? json_loadf(file, 0, &syntax) : NULL;
    fclose(file);
    if (!fits)
        error_config(err, "a result has at most 256 MiB");
    else if (!result)
        error_config(err, "it is not JSON: line %d: %s", syntax.line, syntax.text);
    else if (check(result, err) == 0)
        return json_incref(result);
    error_prefix(err, "%s", path);
    return NULL;
}

json_t *result_as_saved(const json_t *result)
{
    AUTO_FREE char *text = json_dumps(result, SAVED_FORM);

    return text ? json_loads(text, 0, NULL) : NULL;
}

void result_print(FILE *file, const json_t *result)
{
    json_dumpf(result, file, SAVED_FORM);
    fputc('\n', file);
}
