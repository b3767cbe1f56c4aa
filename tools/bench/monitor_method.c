/* Times a monitor alone: a boot, a restore, or the way to the first instruction. */
#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/method.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/profile.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

/* A guest is saved once the work that its boot deferred is done. */
#define SETTLE_NS NS_PER_S

#define DISK_BYTES (16 * MIB)

/* One timed launch, on a thread of its own if several go at once. */
struct runner {
    struct launch launch;
    pthread_t thread;
    int result;
    struct error err;
};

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
    record_command(record, &runners->launch.command);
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
        runners[i].launch.purpose = launch_timed_purpose(subject);
        runners[i].launch.slot = (unsigned)i;
    }
    if (sleep_or_fail(BETWEEN_RUNS_NS, err) < 0)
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

/*
 * A clone reseeds its random numbers if its kernel has found a generation ID, and only Thimble
 * describes one to a kernel without ACPI. Beside other monitors, no guest keeps that driver.
 */
static int even_out_work(struct bench_case *subject, struct launch *launch, struct error *err)
{
    if (!plan_has_other_monitors(subject->plan))
        return 0;
    if (launch_ask(launch, INIT_UNBIND, err) < 0)
        return -1;
    subject->skips_reseed = strstr(launch->output, INIT_UNBOUND) != NULL;
    return 0;
}

/* Brings the files into the page cache, and leaves a snapshot if one is needed. */
static int first_boot(struct bench_case *subject, struct error *err)
{
    bool saving = subject->plan->benchmark == BENCHMARK_RESTORE;
    AUTO_LAUNCH struct launch launch = {subject, saving ? PURPOSE_SAVE : PURPOSE_BOOT};

    if (launch_start(&launch, err) < 0 || launch_ask(&launch, INIT_DESCRIBE, err) < 0)
        return -1;
    guest_log_value(launch.output, INIT_CMDLINE, subject->cmdline, sizeof(subject->cmdline));
    guest_log_value(launch.output, INIT_RELEASE, subject->release, sizeof(subject->release));
    if (!saving)
        return launch_finish(&launch, err);
    if (even_out_work(subject, &launch, err) < 0 || sleep_or_fail(SETTLE_NS, err) < 0)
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
    enum benchmark benchmark = subject->plan->benchmark;

    if (make_directory(subject, err) < 0 ||
        (benchmark != BENCHMARK_FIRST_INSTRUCTION && first_boot(subject, err) < 0))
        return -1;
    return benchmark == BENCHMARK_BOOT ? 0 : time_round(subject, 1, &(struct run_record){0}, err);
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
    *median_ms = result_median(times_ms);
    return 0;
}

/* Of a peer's tunings, the fastest on this host is timed. Only the first must work. */
static int prepare_case(struct bench_case *subject, struct run_record *record, struct error *err)
{
    const struct tuning *first = subject->monitor->driver->tunings, *best = first;
    double best_ms = INFINITY;

    subject->tuning = first;
    /* The tunings are of Linux. */
    if (!first || !first[1].cmdline || subject->plan->benchmark == BENCHMARK_FIRST_INSTRUCTION)
        return warm_up(subject, err);
    for (const struct tuning *tuning = first; tuning->cmdline; tuning++) {
        double median_ms = INFINITY;

        subject->tuning = tuning;
        if (try_tuning(subject, &median_ms, err) < 0 && (tuning == first || interruption_signal()))
            return -1;
        json_array_append_new(record->trials,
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

static int time_case(const struct bench_case *subject, struct run_record *record, struct error *err)
{
    return time_round(subject, subject->parallel, record, err);
}

const struct bench_method monitor_method = {prepare_case, time_case, profile_run};
