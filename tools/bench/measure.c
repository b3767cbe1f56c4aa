#include "tools/bench/measure.h"

#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/compare.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/host_facts.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/profile.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

/* The host's kernel goes on freeing a guest after its monitor has ended. */
#define PAUSE_NS (100 * NS_PER_MS)
/* A guest is saved once the work that its boot deferred is done. */
#define SETTLE_NS NS_PER_S

#define DISK_BYTES    (16 * MIB)
#define SIDE_RUNS_MAX 5
#define HIGHEST_FD    1000

/* One timed launch, on a thread of its own if several go at once. */
struct runner {
    struct launch launch;
    pthread_t thread;
    int result;
    struct error err;
};

/* What the runs of one case gave, as JSON arrays. */
struct run_record {
    json_t *ready_ms, *exit_ms, *round_ms, *command, *trials;
};

struct bench {
    struct plan *plan;
    char directory[PATH_MAX];
    struct run_record records[PLAN_CASES_MAX];
    bool shows_progress;
};

/* How many runs decide between settings, or are profiled. It is odd, so that one is the median. */
static size_t side_runs(const struct plan *plan)
{
    return min_u64(plan->runs / 10 * 2 + 1, SIDE_RUNS_MAX);
}

static void show_progress(const struct bench *bench, const char *stage, size_t done, size_t total)
{
    if (bench->shows_progress)
        fprintf(stderr, "\r\033[K%s: %zu of %zu", stage, done + 1, total);
}

static void *run(void *argument)
{
    struct runner *runner = argument;

    runner->result = launch_start(&runner->launch, &runner->err) < 0
                         ? -1
                         : launch_finish(&runner->launch, &runner->err);
    return NULL;
}

static void record_round(struct run_record *record, const struct runner *runners, size_t count)
{
    uint64_t first_ns = NEVER_NS, last_ns = 0;

    for (size_t i = 0; i < count; i++) {
        const struct launch *launch = &runners[i].launch;

        json_array_append_new(record->ready_ms, result_ms(launch->ready_ns - launch->start_ns));
        json_array_append_new(record->exit_ms, result_ms(launch->exit_ns - launch->start_ns));
        first_ns = min_u64(first_ns, launch->start_ns);
        last_ns = max_u64(last_ns, launch->ready_ns);
    }
    json_array_append_new(record->round_ms, result_ms(last_ns - first_ns));
    json_array_clear(record->command);
    for (const char *const *word = runners->launch.command.argv; *word; word++)
        json_array_append_new(record->command, result_string(*word));
}

static int time_round(const struct bench_case *subject, size_t count, struct run_record *record,
                      struct error *err)
{
    AUTO_FREE struct runner *runners = calloc(count, sizeof(*runners));
    size_t started = 1;
    int result = 0;

    if (!runners)
        return error_host(err, "out of memory");
    for (size_t i = 0; i < count; i++) {
        runners[i].launch.subject = subject;
        runners[i].launch.purpose = subject->plan->restore ? PURPOSE_RESTORE : PURPOSE_BOOT;
        runners[i].launch.slot = (unsigned)i;
    }
    if (launch_sleep(PAUSE_NS, err) < 0)
        return -1;
    for (; started < count; started++) {
        if ((errno = pthread_create(&runners[started].thread, NULL, run, &runners[started]))) {
            result = error_host(err, "cannot start a thread: %m; lower --parallel");
            break;
        }
    }
    run(runners);
    for (size_t i = 1; i < started; i++)
        pthread_join(runners[i].thread, NULL);

    for (size_t i = 0; i < started; i++) {
        if (runners[i].result < 0) {
            *err = runners[i].err;
            result = -1;
        }
        launch_free(&runners[i].launch);
    }
    if (result == 0)
        record_round(record, runners, count);
    return result;
}

/* Brings the files into the page cache, and leaves a snapshot if one is needed. */
static int first_boot(struct bench_case *subject, struct error *err)
{
    bool saving = subject->plan->restore;
    AUTO_LAUNCH struct launch launch = {subject, saving ? PURPOSE_SAVE : PURPOSE_BOOT};

    if (launch_start(&launch, err) < 0 || launch_ask(&launch, INIT_DESCRIBE, err) < 0)
        return -1;
    guest_log_value(launch.output, INIT_CMDLINE, subject->cmdline, sizeof(subject->cmdline));
    guest_log_value(launch.output, INIT_RELEASE, subject->release, sizeof(subject->release));
    if (!saving)
        return launch_finish(&launch, err);
    if (launch_sleep(SETTLE_NS, err) < 0)
        return -1;
    launch.deadline_ns = deadline_after(subject->plan->timeout_ms);
    return subject->monitor->driver->save(&launch, err);
}

static int make_directory(struct bench_case *subject, struct error *err)
{
    char path[PATH_MAX];

    remove_tree(AT_FDCWD, subject->directory);
    if (mkdir(subject->directory, 0700) < 0)
        return error_host(err, "cannot make %s: %m", subject->directory);
    if (!subject->plan->disk)
        return 0;
    if (path_format(path, err, "%s/%s", subject->directory, strrchr(LAUNCH_DISK, '/') + 1) < 0)
        return -1;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || ftruncate(fd, DISK_BYTES) < 0 ? error_host(err, "cannot make %s: %m", path)
                                                   : 0;
}

static int warm_up(struct bench_case *subject, struct error *err)
{
    if (make_directory(subject, err) < 0 || first_boot(subject, err) < 0)
        return -1;
    return subject->plan->restore ? time_round(subject, 1, &(struct run_record){0}, err) : 0;
}

static double median_of(json_t *times_ms)
{
    json_auto_t *series = result_series(json_incref(times_ms));

    return result_number(series, "median_ms");
}

static int try_tuning(struct bench_case *subject, double *median_ms, struct error *err)
{
    json_auto_t *times_ms = json_array();

    if (warm_up(subject, err) < 0)
        return -1;
    for (size_t i = 0; i < side_runs(subject->plan); i++) {
        if (time_round(subject, 1, &(struct run_record){times_ms}, err) < 0)
            return -1;
    }
    *median_ms = median_of(times_ms);
    return 0;
}

/* Of a peer's tunings, the fastest on this host is timed. Only the first must work. */
static int prepare_case(struct bench_case *subject, json_t *trials, struct error *err)
{
    const struct tuning *first = subject->monitor->driver->tunings, *best = first;
    double best_ms = INFINITY;

    subject->tuning = first;
    if (!first || !first[1].cmdline)
        return warm_up(subject, err);
    for (const struct tuning *tuning = first; tuning->cmdline; tuning++) {
        double median_ms = INFINITY;

        subject->tuning = tuning;
        if (try_tuning(subject, &median_ms, err) < 0 && (tuning == first || launch_interruption()))
            return -1;
        json_array_append_new(trials,
                              json_pack("{ss ss* so*}", "cmdline", tuning->cmdline, "machine",
                                        tuning->qemu_machine, "median_ms", json_real(median_ms)));
        if (median_ms < best_ms) {
            best_ms = median_ms;
            best = tuning;
        }
    }
    if (best == subject->tuning)
        return 0;
    subject->tuning = best;
    return warm_up(subject, err);
}

/* The whole of the median run, so that its phases add up. */
static json_t *median_profile(const struct bench_case *subject, bool with_initcalls,
                              struct error *err)
{
    json_auto_t *sorted = json_array();

    for (size_t count = 0; count < side_runs(subject->plan); count++) {
        json_t *profile =
            launch_sleep(PAUSE_NS, err) < 0 ? NULL : profile_run(subject, with_initcalls, err);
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
        "{so s{ss so sO sO} s{so ss so so} sI sI sI so so sf sO sO*}", "label",
        result_string(subject->label), "monitor", "name", monitor->driver->name, "version",
        result_string(monitor->version), "command", record->command, "trials", record->trials,
        "kernel", "path", result_string(subject->kernel->path), "sha256", subject->kernel->sha256,
        "release", result_string(subject->release), "command_line", result_string(subject->cmdline),
        "cpus", (json_int_t)subject->cpus, "memory_bytes", (json_int_t)subject->memory_bytes,
        "parallel", (json_int_t)subject->parallel, "ready",
        result_series(json_incref(record->ready_ms)), "exit",
        result_series(json_incref(record->exit_ms)), "guests_per_second",
        (double)subject->parallel * 1000 / median_of(record->round_ms), "profile", profile,
        "initcalls", result_at(logged, "initcalls"));
    if (!json)
        error_host(err, "out of memory");
    return json;
}

static json_t *begin_result(const struct plan *plan)
{
    json_t *devices = json_pack("[s s* s* s*]", "console", plan->disk ? "disk" : NULL,
                                plan->tap ? "tap" : NULL, plan->vsock ? "vsock" : NULL);
    time_t now = time(NULL);
    struct tm parts;
    char date[32];

    strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &parts));
    return json_pack("{si ss ss so sI so sb s[] s[] s[]}", "format", RESULT_FORMAT, "benchmark",
                     plan->restore ? "restore" : "boot", "date", date, "host", host_describe(),
                     "runs", (json_int_t)plan->runs, "devices", devices, "huge_pages",
                     plan->huge_pages, "notes", "cases", "comparisons");
}

static int run_cases(struct bench *bench, json_t *result, struct error *err)
{
    struct plan *plan = bench->plan;
    size_t count = plan->case_count;

    for (size_t i = 0; i < count; i++) {
        show_progress(bench, "Warming up", i, count);
        if (path_format(plan->cases[i].directory, err, "%s/%zu", bench->directory, i) < 0 ||
            prepare_case(&plan->cases[i], bench->records[i].trials, err) < 0)
            return error_prefix(err, "%s", plan->cases[i].label);
    }
    /* The cases take turns, and each round begins with the next, so that drift falls on all. */
    for (size_t turn = 0; turn < plan->runs * count; turn++) {
        size_t i = (turn + turn / count) % count;

        show_progress(bench, "Timing", turn, plan->runs * count);
        if (time_round(&plan->cases[i], plan->cases[i].parallel, &bench->records[i], err) < 0)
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

    if (launch_catch_signals(err) < 0 ||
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

    json_auto_t *result = begin_result(plan);
    json_auto_t *arrays = json_array();
    for (size_t i = 0; i < plan->case_count; i++) {
        struct run_record *record = &bench.records[i];

        *record = (struct run_record){json_array(), json_array(), json_array(), json_array(),
                                      json_array()};
        json_array_append_new(arrays, json_pack("[ooooo]", record->ready_ms, record->exit_ms,
                                                record->round_ms, record->command, record->trials));
    }
    int outcome = run_cases(&bench, result, err);
    remove_tree(AT_FDCWD, bench.directory);
    if (bench.shows_progress)
        fputs("\r\033[K", stderr);
    return outcome < 0 ? NULL : json_incref(result);
}
