#include "tools/bench/measure.h"

#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "tools/bench/compare.h"
#include "tools/bench/host_facts.h"
#include "tools/bench/interruption.h"
#include "tools/bench/method.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/stub_kernel.h"

#include <fcntl.h>
#include <string.h>

#define HIGHEST_FD 1000

struct bench {
    struct plan *plan;
    char directory[PATH_MAX];
    struct run_record records[PLAN_CASES_MAX];
    bool shows_progress;
};

static const struct bench_method *method_of(const struct plan *plan)
{
    return benchmark_is_of_command(plan->benchmark) ? &command_method : &monitor_method;
}

static void show_progress(const struct bench *bench, const char *stage, size_t done, size_t total)
{
    if (bench->shows_progress)
        fprintf(stderr, "\r\033[K%s: %zu of %zu", stage, done + 1, total);
}

/* The whole of the median run, so that its phases add up. */
static json_t *median_profile(const struct bench_case *subject, bool with_initcalls,
                              struct error *err)
{
    json_auto_t *sorted = json_array();

    for (size_t count = 0; count < side_runs(subject->plan); count++) {
        json_t *profile = sleep_or_fail(BETWEEN_RUNS_NS, err) < 0
                              ? NULL
                              : method_of(subject->plan)->profile(subject, with_initcalls, err);
        size_t place = 0;

        if (!profile)
            return NULL;
        while (place < count && result_number(json_array_get(sorted, place), "total_ms") <
                                    result_number(profile, "total_ms"))
            place++;
        json_array_insert_new(sorted, place, profile);
    }
    return json_incref(json_array_get(sorted, json_array_size(sorted) / 2));
}

static json_t *describe_case(const struct bench_case *subject, const struct run_record *record,
                             struct error *err)
{
    const struct bench_monitor *monitor = subject->monitor;
    json_auto_t *profile = median_profile(subject, false, err);
    json_auto_t *logged = NULL;

    if (!profile || (subject->plan->initcalls && !(logged = median_profile(subject, true, err))))
        return NULL;

    json_t *json = json_pack(
        "{so s{ss so sO sO} s{so ss so so} sI sI sI ss* so* so so* so* sf sO sO*}", "label",
        result_string(subject->label), "monitor", "name", monitor->driver->name, "version",
        result_string(monitor->version), "command", record->command, "trials", record->trials,
        "kernel", "path", result_string(subject->kernel->path), "sha256", subject->kernel->sha256,
        "release", result_string(subject->release), "command_line", result_string(subject->cmdline),
        "cpus", (json_int_t)subject->cpus, "memory_bytes", (json_int_t)subject->memory_bytes,
        "parallel", (json_int_t)subject->parallel, "start",
        benchmark_is_of_command(subject->plan->benchmark) ? start_kinds[subject->start].name : NULL,
        "reseeds", subject->skips_reseed ? json_false() : NULL, "ready",
        result_series(json_incref(record->ready_ms)), "exit",
        result_series(json_incref(record->exit_ms)), "pause",
        result_series(json_incref(record->pause_ms)), "guests_per_second",
        (double)subject->parallel * 1000 / result_median(record->round_ms), "profile", profile,
        "initcalls", result_at(logged, "initcalls"));
    if (!json)
        error_host(err, "out of memory");
    if (subject->plan->workload)
        json_object_del(json, "guests_per_second");
    return json;
}

static json_t *text_if_given(const char *text)
{
    return text && text[0] ? result_string(text) : NULL;
}

static json_t *begin_result(const struct bench *bench)
{
    const struct plan *plan = bench->plan;
    bool has_vsock = plan->vsock || benchmark_is_of_command(plan->benchmark);
    bool has_disk = plan->disk || plan->rootfs[0] || plan->scratch;
    json_t *devices = json_pack("[s s* s* s*]", "console", has_disk ? "disk" : NULL,
                                plan->tap ? "tap" : NULL, has_vsock ? "vsock" : NULL);
    time_t now = time(NULL);
    struct tm parts;
    char date[32];

    strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &parts));
    return json_pack("{si ss ss so sI so sb ss so* so* so* so* s[] s[] s[]}", "format",
                     RESULT_FORMAT, "benchmark", benchmark_kinds[plan->benchmark].name, "date",
                     date, "host", host_describe(), "runs", (json_int_t)plan->runs, "devices",
                     devices, "huge_pages", plan->huge_pages, "file_system",
                     host_file_system(bench->directory), "workload", text_if_given(plan->workload),
                     "setup", text_if_given(plan->setup), "rootfs", text_if_given(plan->rootfs),
                     "scratch", text_if_given(plan->scratch), "notes", "cases", "comparisons");
}

static int run_cases(struct bench *bench, json_t *result, struct error *err)
{
    struct plan *plan = bench->plan;
    const struct bench_method *method = method_of(plan);
    size_t count = plan->case_count;

    if (plan->benchmark == BENCHMARK_FIRST_INSTRUCTION &&
        stub_kernel_write(bench->directory, plan->kernels, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        show_progress(bench, "Warming up", i, count);
        if (path_format(plan->cases[i].directory, err, "%s/%zu", bench->directory, i) < 0 ||
            method->prepare(&plan->cases[i], &bench->records[i], err) < 0)
            return error_prefix(err, "%s", plan->cases[i].label);
    }
    /* The cases take turns, and each round begins with the next, so that drift falls on all. */
    for (size_t turn = 0; turn < plan->runs * count; turn++) {
        size_t i = (turn + turn / count) % count;

        show_progress(bench, "Timing", turn, plan->runs * count);
        if (method->time_round(&plan->cases[i], &bench->records[i], err) < 0)
            return error_prefix(err, "%s", plan->cases[i].label);
    }
    for (size_t i = 0; i < count; i++) {
        const struct bench_case *subject = &plan->cases[i];

        show_progress(bench, "Profiling", i, count);
        if (json_array_append_new(json_object_get(result, "cases"),
                                  describe_case(subject, &bench->records[i], err)) < 0)
            return error_prefix(err, "%s", subject->label);
        if (subject->relative && case_is_peer(subject))
            compare_cases(result, (size_t)(subject->relative - plan->cases), i);
        else if (subject->relative)
            compare_cases(result, i, (size_t)(subject->relative - plan->cases));
    }
    return 0;
}

json_t *measure(struct plan *plan, struct error *err)
{
    struct bench bench = {plan, .shows_progress = isatty(STDERR_FILENO)};
    const char *temporary = getenv("TMPDIR");
    char pattern[PATH_MAX];

    if (interruption_catch(err) < 0 ||
        path_format(pattern, err, "%s/thimble-bench.XXXXXX",
                    temporary && temporary[0] ? temporary : "/tmp") < 0 ||
        path_absolute(pattern, NULL, bench.directory, err) < 0)
        return NULL;
    if (!mkdtemp(bench.directory)) {
        error_host(err, "cannot make %s: %m; set TMPDIR", pattern);
        return NULL;
    }
    /* Once there are threads, growing the table of descriptors would stall a launch. */
    close_fd(&(int){fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, HIGHEST_FD)});

    json_auto_t *result = begin_result(&bench);
    json_auto_t *arrays = json_array();
    for (size_t i = 0; i < plan->case_count; i++) {
        struct run_record *record = &bench.records[i];

        *record = (struct run_record){json_array(), json_array(), json_array(),
                                      json_array(), json_array(), json_array()};
        json_array_append_new(arrays, json_pack("[oooooo]", record->ready_ms, record->exit_ms,
                                                record->pause_ms, record->round_ms, record->command,
                                                record->trials));
    }
    int outcome = run_cases(&bench, result, err);
    remove_tree(AT_FDCWD, bench.directory);
    if (bench.shows_progress)
        fputs("\r\033[K", stderr);
    return outcome < 0 ? NULL : json_incref(result);
}
