/*
 * One run of the `thimble` command for a case, in the case's directory and with a state directory
 * of its own there. Main thread only, since it changes the environment.
 */
#pragma once

#include "tools/bench/plan.h"
#include "tools/bench/shell_words.h"

#include <sys/types.h>

#define ERRAND_STATE "state"

struct errand {
    const struct bench_case *subject;
    struct shell_words command; /* The caller adds the arguments. */
    bool keeps_stdout;          /* Else only stderr goes to `output`. */
    /* No signal cuts it short: it makes or ends guests, which tidying must be able to find. */
    bool must_finish;

    uint64_t start_ns, end_ns; /* On the monotonic clock: before the exec, and after the exit. */
    char output[2 * CMDLINE_BYTES]; /* The end of what it printed. */

    pid_t pid;
    int process_fd, output_fd;
};

#define AUTO_ERRAND __attribute__((cleanup(errand_free)))

/* Begins `thimble WORDS`. errand_free() follows in any case. */
void errand_init(struct errand *errand, const struct bench_case *subject, const char *words);

int errand_start(struct errand *errand, struct error *err);

/* Fails unless the command exits with 0 within the plan's timeout. */
int errand_finish(struct errand *errand, struct error *err);

/* Both of those. */
int errand_run(struct errand *errand, struct error *err);

/* Kills the command if it still runs. */
void errand_free(struct errand *errand);
