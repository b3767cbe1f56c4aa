/* What is to be measured, as the command line says. */
#pragma once

#include "host/cli/flags.h"
#include "host/image/tool/digest.h"
#include "tools/bench/benchmark_kinds.h"

#include <limits.h>

#define PLAN_CHOICES_MAX  16
#define PLAN_CASES_MAX    64
#define PLAN_RUNS_MAX     10000
#define PLAN_PARALLEL_MAX 128
#define PLAN_CMDLINE_MAX  1024
#define CMDLINE_BYTES     4096

struct bench_monitor {
    const struct monitor_driver *driver;
    char path[PATH_MAX]; /* Absolute, or a name in PATH. */
    char version[32];
    char jailed_path[PATH_MAX]; /* Of a jailer: the real path of the program that it runs. */
};

struct bench_kernel {
    char path[PATH_MAX];
    char sha256[DIGEST_HEX_BYTES];
};

struct sweep {
    uint64_t values[PLAN_CHOICES_MAX];
    size_t count;
};

/* One monitor with one machine. */
struct bench_case {
    const struct plan *plan;
    const struct bench_monitor *monitor;
    const struct bench_kernel *kernel;
    uint64_t cpus, memory_bytes, parallel;
    enum guest_start start; /* Only where the `thimble` command is timed. */
    /* An earlier case that differs in one thing: for a peer, Thimble's. NULL for the first. */
    const struct bench_case *relative;
    char label[256];

    /* The rest is found by trial. */
    char directory[PATH_MAX];
    const struct tuning *tuning;
    char cmdline[CMDLINE_BYTES]; /* As the guest saw it. */
    char release[128];
    bool skips_reseed; /* The saved guest has no driver for a generation ID. */
};

struct plan {
    enum benchmark benchmark;
    bool huge_pages, initcalls, disk, vsock, has_own_kernel;
    const char *tap; /* NULL for none. */
    const char *cmdline, *jail;
    uint64_t runs, timeout_ms;
    char initrd[PATH_MAX]; /* "" for none. */

    /* For the `thimble` command. Each is NULL or "" unless it is given. */
    const char *workload, *setup, *scratch;
    char rootfs[PATH_MAX];

    struct bench_monitor monitors[PLAN_CHOICES_MAX]; /* This Thimble is the first. */
    struct bench_kernel kernels[PLAN_CHOICES_MAX];
    size_t monitor_count, kernel_count;
    struct sweep starts, cpus, memory_bytes, parallel;

    struct bench_case cases[PLAN_CASES_MAX];
    size_t case_count;
};

/* `plan` starts as zeros, and keeps pointers into `invocation`. */
int plan_make(struct plan *plan, const struct invocation *invocation, enum benchmark benchmark,
              struct error *err);

/* Whether a monitor takes part that is no build of Thimble. */
bool plan_has_other_monitors(const struct plan *plan);

static inline bool case_is_peer(const struct bench_case *subject)
{
    return subject->monitor != subject->plan->monitors;
}
