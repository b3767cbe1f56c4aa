/*
 * Lets a detached guest's sleep outlast its keeper, and lets a new keeper take such a guest over.
 * host/common/sleeper_files.h says what is stored.
 */
#pragma once

#include "host/keeper/egress_process.h"
#include "host/keeper/forwards.h"
#include "host/keeper/job.h"
#include "host/keeper/share_process.h"

struct sleeper {
    struct guest_plan *plan;
    struct forwards *forwards;
    struct share_process *shares;
    struct egress_process *egress;

    /* Of a revived guest, until it has all that it needs to wake. */
    struct frame mark;
    char *mark_storage, *secrets_storage;
    bool lacks_secrets, has_link;
};

/* Once the monitor is gone. Takes over `listing`, the guest's entry in `thimble ls`. */
enum step_result sleeper_preserve(struct sleeper *sleeper, struct job *job,
                                  const struct guest_facts *facts, json_t *listing,
                                  struct error *err);
/* Stores options that are about to change. It does nothing for a guest that is awake. */
int sleeper_keep_options(const struct guest_plan *plan, const struct frame *options,
                         struct error *err);

/* Plans the guest from what an earlier keeper left, and sets its start and its deadline. */
int sleeper_revive(struct sleeper *sleeper, struct guest_facts *facts, struct error *err);
int sleeper_check_secrets(const struct sleeper *sleeper, struct error *err);
/* The file is that of a CONTROL_SECRETS. */
int sleeper_take_secrets(struct sleeper *sleeper, int fd, struct error *err);

/*
 * Before a monitor starts: sees that the guest has its disks, ports and helpers, and that no later
 * keeper will take up this sleep. A guest that `only_stops` goes without a way out.
 */
enum step_result sleeper_rouse(struct sleeper *sleeper, struct job *job, bool only_stops,
                               struct error *err);
