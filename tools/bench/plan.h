/* What is to be measured, as the command line says. */
#pragma once

#include "host/cli/flags.h"
#include "host/image/tool/digest.h"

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
    /* An earlier case that differs in one thing: for a peer, Thimble's. NULL for the first. */
    const struct bench_case *relative;
    char label[256];

    /* The rest is found by trial. */
    char directory[PATH_MAX];
    const struct tuning *tuning;
    char cmdline[CMDLINE_BYTES]; /* As the guest saw it. */
    char release[128];
};

struct plan {
    bool restore, huge_pages, initcalls, disk, vsock;
    const char *tap; /* NULL for none. */
    const char *cmdline, *jail;
    uint64_t runs, timeout_ms;
    char initrd[PATH_MAX];

    struct bench_monitor monitors[PLAN_CHOICES_MAX]; /* This Thimble is the first. */
    struct bench_kernel kernels[PLAN_CHOICES_MAX];
    size_t monitor_count, kernel_count;
    struct sweep cpus, memory_bytes, parallel;

    struct bench_case cases[PLAN_CASES_MAX];
    size_t case_count;
};

/* `plan` starts as zeros, and keeps pointers into `invocation`. */
int plan_make(struct plan *plan, const struct invocation *invocation, bool restore,
              struct error *err);

static inline bool case_is_peer(const struct bench_case *subject)
{
    return subject->monitor != subject->plan->monitors;
}
