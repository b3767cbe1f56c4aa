/* The keeper's side of thimble-egress, which is started only for a guest that has rules for it. */
#pragma once

#include "host/common/keeper_protocol.h"
#include "host/keeper/egress_events.h"
#include "host/keeper/guest_plan.h"
#include "host/keeper/life.h"
#include "host/keeper/relay_process.h"

struct egress_process {
    struct life *life;
    struct guest_plan *plan;
    struct relay_process relay;
    struct fd_watch listener;
    bool guest_has_ca;
    bool repeats_setup;  /* A client was to set the guest up, and may have failed. */
    char *rules_storage; /* The plan's rules point into it, once they have been replaced. */
    struct egress_events events;
};

/* `forwards` shares its limit on connections with this. */
void egress_process_init(struct egress_process *process, struct life *life, struct guest_plan *plan,
                         struct event_record *record, struct relay_process *forwards);

/* These three do nothing unless the guest has such rules. The first starts the helper. */
int egress_process_start(struct egress_process *process, struct error *err);
/* Listens for the guest, in each new directory of the monitor. */
int egress_process_listen(struct egress_process *process, struct error *err);
/* Adds the EGRESS of a guest that starts. Returns how many requests that is. */
size_t egress_process_add_request(struct egress_process *process, struct wire_buffer *requests);

static inline bool egress_process_runs(const struct egress_process *process)
{
    return process->relay.child.pid != 0;
}

/* Serves a CONTROL_SET_RULES. If the helper is to answer, this closes the first descriptor. */
int egress_process_set_rules(struct egress_process *process, struct control_message *message,
                             struct error *err);
