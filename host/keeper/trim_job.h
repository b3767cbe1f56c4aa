/* The job of a trim: it asks init where free memory lies, and has the monitor discard that. */
#pragma once

#include "host/keeper/guest_plan.h"

/* An idle guest is trimmed for this much, or for a thirty-second of its memory if that is more. */
#define TRIM_WORTH_BYTES (32 * MIB)

struct trim_task {
    const struct guest_plan *plan;
    pid_t monitor_pid;
    bool is_asked_for;     /* Otherwise it does only what is worth its CPU time. */
    uint64_t *stuck_bytes; /* Free memory that the last trim could not get back. It is updated. */
};

/* The `work` of a job whose context is such a task. */
int trim_job_work(void *context, int channel_fd, struct error *err);
