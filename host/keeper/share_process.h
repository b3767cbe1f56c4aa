/* The keeper's side of thimble-share, which is started only for a guest that has shares. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/life.h"
#include "host/keeper/record.h"
#include "host/keeper/report_pipe.h"

struct share_process {
    struct reactor *reactor;
    struct life *life;
    struct guest_plan *plan;
    struct event_record *record;
    struct child child;
    struct report_pipe reports;
};

void share_process_init(struct share_process *process, struct reactor *reactor, struct life *life,
                        struct guest_plan *plan, struct event_record *record);

/* Plans the shares, and starts their helper. `snapshot_fd` counts only for a fork. */
int share_process_start(struct share_process *process, int snapshot_fd, struct error *err);
/* Listens for the guest, in each new directory of the monitor. */
int share_process_listen(struct share_process *process, struct error *err);

/* Kills it. Returns whether it is gone; until then, call again after each SIGCHLD. */
bool share_process_remove(struct share_process *process);
