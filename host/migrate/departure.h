/* The job that sends a guest away. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/job.h"

struct departure {
    const struct guest_plan *plan;
    int client_fd; /* The socket of the CONTROL_MIGRATE. */
    uint64_t deadline_ns;
    bool tracks_writes; /* The monitor logs dirty pages. */
};

/*
 * At the first checkpoint the receiver has accepted. Without `tracks_writes` two more follow: pause
 * the guest at one, and at the other restore it from ASLEEP_DIRECTORY into a monitor that logs.
 * At the last the guest is paused, and the receiver is ready to run it. A failure after that has
 * THIMBLE_ERROR_INVALID only if it surely will not.
 */
enum step_result departure_start(struct job *job, struct departure *departure, struct error *err);

/* Tells the client that the guest has stood still for so long. */
void departure_report_pause(int client_fd, uint64_t pause_ns);
