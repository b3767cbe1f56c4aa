/* How the cases of a benchmark are measured. measure.c gives them their turns. */
#pragma once

#include "tools/bench/plan.h"
#include "tools/bench/result.h"
#include "tools/bench/shell_words.h"

/* The host's kernel goes on freeing a guest after its monitor has ended. */
#define BETWEEN_RUNS_NS (100 * NS_PER_MS)
#define SIDE_RUNS_MAX   5

/* What the runs of one case gave, as JSON arrays. Any may be NULL, to keep nothing. */
struct run_record {
    json_t *ready_ms, *exit_ms, *pause_ms;
    json_t *round_ms; /* From a round's first exec until its last guest was ready. */
    json_t *command, *trials;
};

/* None of these leaves a process behind. */
struct bench_method {
    /* Makes the case's directory and what its runs need, and warms the caches. */
    int (*prepare)(struct bench_case *subject, struct run_record *record, struct error *err);
    int (*time_round)(const struct bench_case *subject, struct run_record *record,
                      struct error *err);
    /* The "profile" of one run that is watched closely, with "initcalls" if asked. */
    json_t *(*profile)(const struct bench_case *subject, bool with_initcalls, struct error *err);
};

extern const struct bench_method monitor_method, command_method;

/* How many runs decide between settings, or are profiled. It is odd, so that one is the median. */
static inline size_t side_runs(const struct plan *plan)
{
    return min_u64(plan->runs / 10 * 2 + 1, SIDE_RUNS_MAX);
}

static inline void record_command(struct run_record *record, const struct shell_words *command)
{
    json_array_clear(record->command);
    for (const char *const *word = command->argv; *word; word++)
        json_array_append_new(record->command, result_string(*word));
}
