/*
 * One run of a monitor, in a directory of its own within its case's, with its console on pipes.
 * Each launch belongs to one thread. Every wait ends at the plan's timeout or at an interrupt.
 */
#pragma once

#include "tools/bench/guest/bench_protocol.h"
#include "tools/bench/interruption.h"
#include "tools/bench/plan.h"
#include "tools/bench/shell_words.h"

#include <sys/types.h>

/* Files, as the monitor names them from its directory. */
#define LAUNCH_API    "api"
#define LAUNCH_CONFIG "config.json"
#define LAUNCH_EVENTS "events"
#define LAUNCH_VSOCK  "vsock"
#define LAUNCH_SAVED  ".."
#define LAUNCH_STATE  LAUNCH_SAVED "/state"
#define LAUNCH_MEMORY LAUNCH_SAVED "/memory"
#define LAUNCH_DISK   "../disk"

enum purpose {
    PURPOSE_BOOT,
    PURPOSE_SAVE, /* A boot, with the API open. */
    PURPOSE_RESTORE,
};

struct launch {
    /* The caller sets these, and leaves the rest zero. */
    const struct bench_case *subject;
    enum purpose purpose;
    unsigned slot;
    bool with_events, with_initcalls;

    /* On the monotonic clock: before the exec; at the first line or reply; after the exit. */
    uint64_t start_ns, ready_ns, exit_ns;
    uint64_t listening_ns; /* When a restore found the API's socket, if it needs one. */

    struct shell_words command;
    char directory[PATH_MAX];
    pid_t pid;
    int directory_fd, process_fd, input_fd, output_fd;
    int watch_fd; /* Tells of new files in the directory, if the driver asks. */
    int api_fd;
    uint64_t deadline_ns;
    char *output; /* All that the monitor and the guest have printed, as a string. */
    size_t output_length, output_seen;
};

static inline enum purpose launch_timed_purpose(const struct bench_case *subject)
{
    return subject->plan->benchmark == BENCHMARK_RESTORE ? PURPOSE_RESTORE : PURPOSE_BOOT;
}

#define AUTO_LAUNCH __attribute__((cleanup(launch_free)))

/* Starts the monitor and waits until the guest is ready. launch_free() follows in any case. */
int launch_start(struct launch *launch, struct error *err);

/* Waits for the reply. What came before it is in `output`. */
int launch_ask(struct launch *launch, enum init_request request, struct error *err);

/* Has the guest end itself, and waits for the monitor's successful exit. */
int launch_finish(struct launch *launch, struct error *err);

/* Kills the monitor if it still runs. */
void launch_free(struct launch *launch);

/* For drivers: waits until `fd` is readable, or fails with what the monitor last printed. */
int launch_wait(struct launch *launch, int fd, const char *awaited, struct error *err);
