/*
 * Gives a running guest's free memory back to the host: when a client asks, and when the guest has
 * been idle for a while. It is no step of the guest's life, and gives way to any.
 */
#pragma once

#include "host/keeper/job.h"
#include "host/keeper/monitor_process.h"

struct clients;
struct trim_client;

struct trim {
    const struct life *life;
    const struct monitor_process *monitor;
    const struct clients *clients;
    struct job job;
    struct step_listener listener;
    struct trim_client *waiting, *served;
    uint64_t resident_before_bytes;
    bool is_interrupted;

    struct timer look;
    uint64_t looked_cpu_ns, asked_cpu_ns; /* The monitor's CPU time then. */
    uint64_t *stuck_bytes;                /* Shared with the job; see trim_job.h. */
};

void trim_init(struct trim *trim, const struct life *life, const struct monitor_process *monitor,
               const struct clients *clients);

/* For each change of state, and the end of each command. */
void trim_follow(struct trim *trim);

/* Serves a CONTROL_TRIM. Takes over *answer_fd, unless it fails. */
int trim_request(struct trim *trim, int *answer_fd, struct error *err);
