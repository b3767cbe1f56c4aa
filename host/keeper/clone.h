/* Plans a guest from the snapshot in --from, which is untrusted. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/job.h"
#include "host/keeper/manifest.h"

struct clone {
    int directory_fd;
    int source_fds[DISKS_MAX]; /* For each disk, what it is still to be filled from, or -1. */
    const struct disks *disks;
};

/*
 * Sets the plan's machine, link and disks, and adds the saved defaults to `defaults`. What the user
 * should hear of is added to `warnings`, as fields.
 */
int clone_plan(struct clone *clone, struct guest_plan *plan, struct wire_buffer *defaults,
               struct wire_buffer *warnings, struct error *err);

/* The part of that which takes only the manifest: the machine and the link. */
int clone_plan_machine(struct guest_plan *plan, const struct manifest *manifest,
                       struct wire_buffer *warnings, struct error *err);

/* Fills the clone's own copies of the writable disks. */
enum step_result clone_copy_disks(struct clone *clone, struct job *job, struct error *err);

/* Once the monitor has opened the snapshot: checks that it is the same one, and lets go of it. */
int clone_finish(struct clone *clone, const char *path, struct error *err);
