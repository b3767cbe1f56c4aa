#include "tools/bench/profile.h"

#include "host/common/own_paths.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/result.h"
#include "tools/bench/usage.h"

#include <string.h>

#define MILESTONES_MAX 32
#define CLOCK_TRIALS   4

/* The end of a phase. */
struct milestone {
    char name[48];
    uint64_t time_ns;
};

struct profile {
    struct launch *launch;
    json_t *json;
    struct milestone milestones[MILESTONES_MAX];
    size_t milestone_count;
    bool has_events, probed;
};

/* thimble-vmm's events name what has been reached. Any other keeps its name. */
static const struct {
    const char *event, *phase;
} phase_names[] = {
    {"launched", "process start"},
    {"configured", "configuration"},
    {"devices", "memory and devices"},
    {"loaded", "load"},
    {"kvm", "KVM set-up"},
    {"jailed", "jail"},
    {"running", "first instruction"},
    {"probed", "kernel"},
};

/* Keeps them in order of time. What did not happen between the exec and the end is left out. */
static void add_milestone(struct profile *profile, const char *name, uint64_t time_ns)
{
    size_t place = profile->milestone_count;

    if (place == MILESTONES_MAX || time_ns < profile->launch->start_ns ||
        time_ns > profile->launch->ready_ns)
        return;
    for (; place > 0 && profile->milestones[place - 1].time_ns > time_ns; place--)
        profile->milestones[place] = profile->milestones[place - 1];
    snprintf(profile->milestones[place].name, sizeof(profile->milestones[0].name), "%s", name);
    profile->milestones[place].time_ns = time_ns;
    profile->milestone_count++;
}

static void take_phase(struct profile *profile, const char *name, uint64_t time_ns)
{
    const char *phase = name;

    for (size_t i = 0; i < ARRAY_SIZE(phase_names); i++) {
        if (strcmp(name, phase_names[i].event) == 0)
            phase = phase_names[i].phase;
    }
    add_milestone(profile, phase, time_ns);
    profile->has_events = true;
    profile->probed |= strcmp(name, "probed") == 0;
    if (strcmp(name, "running") == 0)
        json_object_set_new(profile->json, "first_instruction_ms",
                            result_ms(time_ns - profile->launch->start_ns));
}

static void take_events(struct profile *profile)
{
    char path[PATH_MAX];
    struct error ignored;
    FILE *file;

    if (path_format(path, &ignored, "%s/" LAUNCH_EVENTS, profile->launch->directory) < 0 ||
        !(file = fopen(path, "re")))
        return;
    for (json_t *event; (event = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));) {
        const char *kind = result_text(event, "event");

        if (strcmp(kind, "phase") == 0)
            take_phase(profile, result_text(event, "name"),
                       (uint64_t)json_integer_value(result_at(event, "monotonic_ns")));
        else if (strcmp(kind, "start") == 0)
            json_object_set(profile->json, "jail", result_at(event, "jail"));
        else if (strcmp(kind, "exit") == 0)
            json_object_set(profile->json, "monitor_exits", result_at(event, "metrics.exits"));
        json_decref(event);
    }
    fclose(file);
}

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

static void add_guest_milestones(struct profile *profile, uint64_t zero_ns)
{
    const struct launch *launch = profile->launch;
    uint64_t init_ns;

    if (launch->purpose == PURPOSE_RESTORE) {
        add_milestone(profile, "process start", launch->listening_ns);
        add_milestone(profile, profile->has_events ? "guest" : "load and guest", launch->ready_ns);
        return;
    }
    if (!zero_ns || !guest_log_time(launch->output, LOG_RUN_INIT, 0, &init_ns)) {
        add_milestone(profile, "the rest", launch->ready_ns);
        return;
    }
    add_milestone(profile, profile->has_events ? "early kernel" : "monitor and early kernel",
                  zero_ns);
    add_milestone(profile, profile->probed ? "device probes" : "kernel",
                  min_u64(zero_ns + init_ns, launch->ready_ns));
    add_milestone(profile, "init", launch->ready_ns);
}

static json_t *list_phases(const struct profile *profile)
{
    uint64_t begin_ns = profile->launch->start_ns;
    json_t *phases = json_array();

    for (size_t i = 0; i < profile->milestone_count; i++) {
        const struct milestone *end = &profile->milestones[i];

        json_array_append_new(phases, json_pack("{so so}", "name", result_string(end->name), "ms",
                                                result_ms(end->time_ns - begin_ns)));
        begin_ns = end->time_ns;
    }
    return phases;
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
        .purpose = subject->plan->restore ? PURPOSE_RESTORE : PURPOSE_BOOT,
        .with_events = true,
        .with_initcalls = with_initcalls,
    };
    json_auto_t *json = json_object();
    struct profile profile = {&launch, json};
    uint64_t zero_ns = 0;

    if (launch_start(&launch, err) < 0)
        return NULL;
    json_object_set_new(json, "total_ms", result_ms(launch.ready_ns - launch.start_ns));
    json_object_set_new(json, "kvm_exits", usage_exits(launch.pid));
    json_object_set_new(json, "memory", usage_memory(launch.pid, subject->memory_bytes));
    if ((launch.purpose == PURPOSE_BOOT && fetch_log(&launch, &zero_ns, err) < 0) ||
        launch_finish(&launch, err) < 0)
        return NULL;

    take_events(&profile);
    add_guest_milestones(&profile, zero_ns);
    json_object_set_new(json, "phases", list_phases(&profile));
    if (with_initcalls)
        json_object_set_new(json, "initcalls", list_initcalls(&launch));
    return json_incref(json);
}
