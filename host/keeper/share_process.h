/* The keeper's side of thimble-share, which is started only for a guest that has shares. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/life.h"
#include "host/keeper/record.h"

#define SHARE_REPORTS_BYTES 65536

struct share_process {
    struct reactor *reactor;
    struct life *life;
    struct guest_plan *plan;
    struct event_record *record;
    struct child child;

    /* After each reading the pipe rests, so that a busy guest does not wake the keeper each time.
     */
    struct fd_watch reports;
    struct timer rest;
    int resting_fd;
    size_t report_bytes;
    char report[SHARE_REPORTS_BYTES];
};

void share_process_init(struct share_process *process, struct reactor *reactor, struct life *life,
                        struct guest_plan *plan, struct event_record *record);

/* Plans the shares, and starts their helper. `snapshot_fd` counts only for a fork. */
int share_process_start(struct share_process *process, int snapshot_fd, struct error *err);
/* Listens for the guest, in each new directory of the monitor. */
int share_process_listen(struct share_process *process, struct error *err);

/* Records at once the changes that it has reported. */
void share_process_attend(struct share_process *process);

/* Kills it. Returns whether it is gone; until then, call again after each SIGCHLD. */
bool share_process_remove(struct share_process *process);
