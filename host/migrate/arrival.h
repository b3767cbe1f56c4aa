/*
 * The keeper of `thimble receive`, until its guest runs. Jobs do all the waiting for the stream,
 * and put together in INCOMING_DIRECTORY what the monitor takes for a snapshot. In this order:
 *
 *     arrival_open, arrival_await_offer, arrival_plan, (a monitor tries the state),
 *     arrival_take_in, (a monitor loads the guest), job_proceed, arrival_commit,
 *     (the guest is resumed), arrival_confirm
 */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/job.h"
#include "host/migrate/intake.h"

/* For a monitor that stays paused on what has come so far. */
#define ARRIVAL_SOURCE(probes)                                                                     \
    ((struct monitor_source){"../" INCOMING_DIRECTORY, -1, -1, .stays_paused = true,               \
                             .is_probe = (probes)})

struct arrival {
    struct guest_plan *plan;
    int in_fd, out_fd;
    bool may_refuse; /* The stream is open, and the guest has not run here. */
    struct offer offer;
    struct intake intake;
    char *destinations[DISKS_MAX]; /* The user's name for a file that has none yet; or NULL. */
};

/* Takes the stream from stdin and stdout. */
int arrival_open(struct arrival *arrival, struct guest_plan *plan, struct error *err);
enum step_result arrival_await_offer(struct arrival *arrival, struct job *job, struct error *err);
/* As clone_plan(), and it checks that there is room. */
int arrival_plan(struct arrival *arrival, struct wire_buffer *defaults,
                 struct wire_buffer *warnings, struct error *err);
/* The job's checkpoint comes when the guest is whole, and its end when the sender has let go. */
enum step_result arrival_take_in(struct arrival *arrival, struct job *job, struct error *err);
/* Gives the user's files their names. If it succeeds, the guest is this host's to run. */
int arrival_commit(struct arrival *arrival, struct error *err);
void arrival_confirm(struct arrival *arrival);

/* Tells the sender why the guest will not run here, if that is still certain. */
void arrival_refuse(struct arrival *arrival, const struct error *reason);
