/* The keeper's side of thimble-relay, which is started for the first forwarded connection. */
#pragma once

#include "host/common/reactor.h"
#include "host/relay/relay_protocol.h"

struct relay_process {
    struct reactor *reactor;
    void (*changed)(struct relay_process *relay); /* Its counts have, or it has room again. */
    void (*failed)(struct relay_process *relay, const struct error *err);
    struct child child;
    struct fd_watch channel;
    bool is_congested; /* It has yet to take the connections that it was sent. */
    uint64_t passed;
    struct relay_counts counts;
};

/* Set the members before `child` first. */
void relay_process_init(struct relay_process *relay);

/* Hands over copies of both ends. If it cannot, the connection is simply not carried. */
void relay_process_pass(struct relay_process *relay, int host_fd, int guest_fd, bool answer_due);

uint64_t relay_process_open_count(const struct relay_process *relay);

/*
 * Whether a connection is in use. A paused guest cannot take leave of a host that has finished, so
 * then only the others count.
 */
bool relay_process_is_busy(struct relay_process *relay, bool guest_is_paused);

/* Kills it. Returns whether it is gone; until then, call again after each SIGCHLD. */
bool relay_process_remove(struct relay_process *relay);
