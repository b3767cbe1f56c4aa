/* The benchmarks, and the ways in which the `thimble` command starts a guest. */
#pragma once

#include "base/util.h"

enum benchmark {
    BENCHMARK_BOOT,
    BENCHMARK_RESTORE,
    BENCHMARK_FIRST_INSTRUCTION,
    BENCHMARK_RUN,
    BENCHMARK_WORKLOAD,
    BENCHMARKS
};

struct benchmark_kind {
    const char *name;  /* The action, and a result's "benchmark". */
    const char *title; /* What a case's "ready" has timed. */
};

extern const struct benchmark_kind benchmark_kinds[BENCHMARKS];

/* Whether it times the `thimble` command, and not a monitor alone. */
static inline bool benchmark_is_of_command(enum benchmark benchmark)
{
    return benchmark == BENCHMARK_RUN || benchmark == BENCHMARK_WORKLOAD;
}

enum guest_start {
    START_COLD,
    START_TEMPLATE,
    START_CLONE,
    START_FORK,
    STARTS
};

struct start_kind {
    const char *name;   /* For --start, and a case's "start". */
    const char *label;  /* How the case's label begins. */
    const char *origin; /* What the guest's `start` event must say. */
    const char *meaning;
};

extern const struct start_kind start_kinds[STARTS];
