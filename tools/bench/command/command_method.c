/* Times the `thimble` command: the start of a guest in each way, or a workload after that start. */
#include "host/common/own_paths.h"
#include "tools/bench/command/guest_errands.h"
#include "tools/bench/guest/bench_protocol.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/interruption.h"
#include "tools/bench/method.h"
#include "tools/bench/phases.h"
#include "tools/bench/usage.h"

#include <string.h>
#include <sys/stat.h>

#define FIRST_GUEST "g0"

/* It needs nothing of an image but a shell. */
#define DESCRIBE_SCRIPT                                                                            \
    "read -r r </proc/sys/kernel/osrelease; read -r c </proc/cmdline; "                            \
    "echo \"" INIT_RELEASE "$r\"; echo \"" INIT_CMDLINE "$c\""

/* One round of a case. */
struct command_round {
    const struct bench_case *subject;
    struct run_record *record;
    bool is_profiled;

    struct phase_list phases; /* Its start and end are those of the time that counts. */
    json_t *events, *kvm_exits;
};

#define AUTO_ROUND __attribute__((cleanup(round_free)))

static void round_free(struct command_round *round)
{
    json_decref(round->events);
    json_decref(round->kvm_exits);
}

static void errands_free(struct errand *errands, size_t count)
{
    for (size_t i = 0; i < count; i++)
        errand_free(&errands[i]);
}

/* Runs them side by side. The time ends with the last, and starts with the first unless it has. */
static int run_together(struct command_round *round, struct errand *errands, size_t count,
                        struct error *err)
{
    int result = 0;

    for (size_t i = 0; i < count && result == 0; i++)
        result = errand_start(&errands[i], err);
    for (size_t i = 0; i < count && result == 0; i++)
        result = errand_finish(&errands[i], err);
    errands_free(errands, count);
    if (!round->phases.start_ns) {
        round->phases.start_ns = errands[0].start_ns;
        record_command(round->record, &errands[0].command);
    }
    round->phases.end_ns = errands[count - 1].end_ns;
    return result;
}

/* `true` in each of the case's new guests: by `thimble run`, or in the children of a fork. */
static int run_true_in_all(struct command_round *round, struct error *err)
{
    const struct bench_case *subject = round->subject;
    size_t count = round->is_profiled && subject->start != START_FORK ? 1 : subject->parallel;
    AUTO_FREE struct errand *errands = calloc(count, sizeof(*errands));
    char name[32];

    if (!errands)
        return error_host(err, "out of memory");
    for (size_t i = 0; i < count; i++) {
        snprintf(name, sizeof(name), GUEST_NAME, i);
        if (subject->start == START_FORK)
            errand_init_exec(&errands[i], subject, name, NULL);
        else
            errand_init_run(&errands[i], subject, subject->start, round->is_profiled, NULL);
    }
    return run_together(round, errands, count, err);
}

/* A parent starts as `thimble start` has it, and comes to rest. */
static int start_parent(const struct bench_case *subject, struct error *err)
{
    return guests_start(subject, PARENT_NAME, START_TEMPLATE, err) < 0
               ? -1
               : sleep_or_fail(BETWEEN_RUNS_NS, err);
}

static int time_fork(struct command_round *round, struct error *err)
{
    AUTO_ERRAND struct errand errand;

    errand_init_fork(&errand, round->subject);
    if (start_parent(round->subject, err) < 0 || run_together(round, &errand, 1, err) < 0)
        return -1;
    phases_add(&round->phases, "fork", round->phases.end_ns);
    return run_true_in_all(round, err);
}

static int start_for_workload(const struct bench_case *subject, struct error *err)
{
    AUTO_ERRAND struct errand errand;

    errand_init_fork(&errand, subject);
    if (subject->start != START_FORK)
        return guests_start(subject, FIRST_GUEST, subject->start, err);
    return start_parent(subject, err) < 0 ? -1 : errand_run(&errand, err);
}

/* It follows the start at once, so that no work that the start has put off goes unseen. */
static int time_workload(struct command_round *round, struct error *err)
{
    const struct bench_case *subject = round->subject;
    AUTO_ERRAND struct errand errand;

    errand_init_exec(&errand, subject, FIRST_GUEST, subject->plan->workload);
    if (start_for_workload(subject, err) < 0)
        return -1;

    pid_t monitor_pid = round->is_profiled ? guests_monitor_pid(subject, FIRST_GUEST) : 0;
    json_auto_t *before = monitor_pid ? usage_exits(monitor_pid) : NULL;
    if (run_together(round, &errand, 1, err) < 0)
        return error_prefix(err, "the workload");
    round->kvm_exits = before ? usage_exits_since(monitor_pid, before) : NULL;
    return 0;
}

/* A template that cannot be used means a silent boot, and that must not pass for the template. */
static int check_origin(const struct command_round *round, struct error *err)
{
    const struct bench_case *subject = round->subject;
    const char *origin = result_text(events_find(round->events, "start"), "annotation.origin");

    if (subject->start == START_FORK)
        return result_number(events_find(round->events, "fork"), "pause_ns") > 0
                   ? 0
                   : error_host(err, "the parent's events tell of no fork");
    if (strcmp(origin, start_kinds[subject->start].origin) == 0)
        return 0;
    return error_config(err,
                        "the guest's origin is \"%.40s\" and not \"%s\", so its time would "
                        "mislead; leave %s out of --start",
                        origin, start_kinds[subject->start].origin,
                        start_kinds[subject->start].name);
}

/* Ends the guests whatever the `result` so far, and returns the first failure. */
static int tidy(const struct bench_case *subject, int result, struct error *err)
{
    struct error ignored;

    return guests_end_all(subject, result < 0 ? &ignored : err) < 0 ? -1 : result;
}

static int play_round(struct command_round *round, struct error *err)
{
    const struct bench_case *subject = round->subject;
    bool is_fork = subject->start == START_FORK, is_workload = subject->plan->workload;
    char events[PATH_MAX];

    if (path_format(events, err, "%s/" ERRAND_EVENTS, subject->directory) < 0)
        return -1;
    unlink(events);

    int result = is_workload ? time_workload(round, err)
                 : is_fork   ? time_fork(round, err)
                             : run_true_in_all(round, err);
    if (tidy(subject, result, err) < 0)
        return -1;
    /* Only a timed `thimble run` has no events, since writing them would take time. */
    if (!is_workload && !is_fork && !round->is_profiled)
        return 0;
    round->events = events_load(subject->directory, ERRAND_EVENTS);
    return check_origin(round, err);
}

static int time_round(const struct bench_case *subject, struct run_record *record,
                      struct error *err)
{
    AUTO_ROUND struct command_round round = {subject, record};

    if (sleep_or_fail(BETWEEN_RUNS_NS, err) < 0 || play_round(&round, err) < 0)
        return -1;

    json_auto_t *time_ms = result_ms(round.phases.end_ns - round.phases.start_ns);
    json_array_append(record->ready_ms, time_ms);
    json_array_append(record->round_ms, time_ms);
    if (subject->start == START_FORK && !subject->plan->workload)
        json_array_append_new(
            record->pause_ms,
            result_ms((uint64_t)result_number(events_find(round.events, "fork"), "pause_ns")));
    return 0;
}

static json_t *profile_round(const struct bench_case *subject, bool with_initcalls,
                             struct error *err)
{
    AUTO_ROUND struct command_round round = {subject, &(struct run_record){0}, true};
    bool is_run = !subject->plan->workload && subject->start != START_FORK;

    (void)with_initcalls;
    if (play_round(&round, err) < 0)
        return NULL;
    if (is_run) {
        /* Only with --events does the command go on to wait until the host has freed the guest. */
        uint64_t exit_ns = event_time_ns(events_find(round.events, "exit"));

        round.phases.end_ns = exit_ns ? min_u64(exit_ns, round.phases.end_ns) : round.phases.end_ns;
        phases_add_events(&round.phases, round.events);
    }
    phases_add(&round.phases, is_run ? "guest and command" : "command", round.phases.end_ns);

    json_t *profile = phases_profile(&round.phases, round.events);
    /* These are of a monitor's whole life, and of the parent's in a fork. */
    if (!is_run)
        json_object_del(profile, "monitor_exits");
    json_object_set(profile, "kvm_exits", round.kvm_exits);
    return profile;
}

/* This first guest also imports the image, and sets off the builder of the template. */
static int describe_guest(struct bench_case *subject, struct error *err)
{
    AUTO_ERRAND struct errand errand;

    errand_init_run(&errand, subject, subject->start == START_COLD ? START_COLD : START_TEMPLATE,
                    false, DESCRIBE_SCRIPT);
    errand.keeps_stdout = true;
    if (errand_run(&errand, err) < 0)
        return -1;
    guest_log_value(errand.output, INIT_CMDLINE, subject->cmdline, sizeof(subject->cmdline));
    guest_log_value(errand.output, INIT_RELEASE, subject->release, sizeof(subject->release));
    return 0;
}

static int save_parent(const struct bench_case *subject, struct error *err)
{
    AUTO_ERRAND struct errand errand;

    errand_init(&errand, subject, "snapshot " PARENT_NAME " " ERRAND_SNAPSHOT);
    return start_parent(subject, err) < 0 ? -1 : errand_run(&errand, err);
}

static int prepare_case(struct bench_case *subject, struct run_record *record, struct error *err)
{
    (void)record;
    if (mkdir(subject->directory, 0700) < 0)
        return error_host(err, "cannot make %s: %m", subject->directory);
    if (tidy(subject, describe_guest(subject, err), err) < 0 ||
        (subject->start == START_CLONE && tidy(subject, save_parent(subject, err), err) < 0))
        return -1;

    /* A first round warms the caches, and shows a wrong origin before any time is spent. */
    json_auto_t *unused = profile_round(subject, false, err);
    return unused ? 0 : -1;
}

const struct bench_method command_method = {prepare_case, time_round, profile_round};
