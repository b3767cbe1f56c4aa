/* What the keeper does to its own process before anything else. */
#pragma once

#include "host/keeper/guest_plan.h"

/* What the library passed beside the options; each is -1 if it is not wanted. */
struct keeper_files {
    int progress_fd, rootfs_fd, events_fd;
};

/* Fills the plan's settings, flags and name. */
int keeper_read_request(struct guest_plan *plan, struct keeper_files *files, struct error *err);

/* Leaves the caller if `detached`. Returns a descriptor for SIGCHLD and the signals that stop. */
int keeper_settle(bool detached, struct error *err);
