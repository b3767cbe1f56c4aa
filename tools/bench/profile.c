#include "tools/bench/profile.h"

#include "host/common/own_paths.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/phases.h"
#include "tools/bench/result.h"
#include "tools/bench/usage.h"

#include <string.h>

#define CLOCK_TRIALS 4

/*
 * Fetches the kernel's log, and finds the host's time at which that log's clock read zero: a mark
 * was made between its request and its reply, and the quickest exchange pins it best. That time
 * stays 0 for a kernel without a log.
 */
static int fetch_log(struct launch *launch, uint64_t *zero_ns, struct error *err)
{
    uint64_t best_ns = NEVER_NS, middle_ns = 0, mark_ns;
    size_t best = 0;

    for (size_t trial = 0; trial < CLOCK_TRIALS; trial++) {
        uint64_t asked_ns = monotonic_ns();

        if (launch_ask(launch, INIT_MARK, err) < 0)
            return -1;
        uint64_t took_ns = monotonic_ns() - asked_ns;
        if (took_ns < best_ns) {
            best_ns = took_ns;
            middle_ns = asked_ns + took_ns / 2;
            best = trial;
        }
    }
    if (launch_ask(launch, INIT_LOG, err) < 0)
        return -1;
    if (guest_log_time(launch->output, INIT_MARK_TEXT, best, &mark_ns))
        *zero_ns = middle_ns - mark_ns;
    return 0;
}

static void add_guest_milestones(struct phase_list *phases, const struct launch *launch,
                                 uint64_t zero_ns)
{
    uint64_t init_ns;

    if (launch->subject->plan->benchmark == BENCHMARK_FIRST_INSTRUCTION) {
        phases_add(phases, phases->has_events ? "KVM entry" : "monitor", launch->ready_ns);
        return;
    }
    if (launch->purpose == PURPOSE_RESTORE) {
        phases_add(phases, "process start", launch->listening_ns);
        phases_add(phases, phases->has_events ? "guest" : "load and guest", launch->ready_ns);
        return;
    }
    if (!zero_ns || !guest_log_time(launch->output, LOG_RUN_INIT, 0, &init_ns)) {
        phases_add(phases, "the rest", launch->ready_ns);
        return;
    }
    phases_add(phases, phases->has_events ? "early kernel" : "monitor and early kernel", zero_ns);
    phases_add(phases, phases->probed ? "device probes" : "kernel",
               min_u64(zero_ns + init_ns, launch->ready_ns));
    phases_add(phases, "init", launch->ready_ns);
}

static json_t *list_initcalls(const struct launch *launch)
{
    const char *kernel = launch->subject->kernel->path;
    char path[PATH_MAX];
    struct error ignored;
    FILE *symbols = NULL;

    if (path_format(path, &ignored, "%.*s/System.map", (int)(strrchr(kernel, '/') - kernel),
                    kernel) == 0)
        symbols = fopen(path, "re");

    json_t *initcalls = guest_log_initcalls(launch->output, symbols);
    if (symbols)
        fclose(symbols);
    return initcalls;
}

json_t *profile_run(const struct bench_case *subject, bool with_initcalls, struct error *err)
{
    AUTO_LAUNCH struct launch launch = {
        .subject = subject,
        .purpose = launch_timed_purpose(subject),
        .with_events = true,
        .with_initcalls = with_initcalls,
    };
    enum benchmark benchmark = subject->plan->benchmark;
    json_auto_t *usage = json_object();
    uint64_t zero_ns = 0;

    if (launch_start(&launch, err) < 0)
        return NULL;
    /* The stub kernel does not wait to be looked at. */
    if (benchmark != BENCHMARK_FIRST_INSTRUCTION) {
        json_object_set_new(usage, "kvm_exits", usage_exits(launch.pid));
        json_object_set_new(usage, "memory", usage_memory(launch.pid, subject->memory_bytes));
    }
    if ((benchmark == BENCHMARK_BOOT && fetch_log(&launch, &zero_ns, err) < 0) ||
        launch_finish(&launch, err) < 0)
        return NULL;

    json_auto_t *events = events_load(launch.directory, LAUNCH_EVENTS);
    struct phase_list phases = {launch.start_ns, launch.ready_ns};
    phases_add_events(&phases, events);
    add_guest_milestones(&phases, &launch, zero_ns);

    json_t *profile = phases_profile(&phases, events);
    json_object_update(profile, usage);
    if (with_initcalls)
        json_object_set_new(profile, "initcalls", list_initcalls(&launch));
    return profile;
}
