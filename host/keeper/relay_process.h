/*
 * The keeper's side of a relay: thimble-relay, which is started for the first forwarded connection,
 * or thimble-egress.
 */
#pragma once

#include "host/common/reactor.h"
#include "host/relay/relay_protocol.h"

struct relay_process {
    struct reactor *reactor;
    void (*changed)(struct relay_process *relay); /* Its counts have, or it has room again. */
    void (*failed)(struct relay_process *relay, const struct error *err);
    struct child child;
    const char *task;                    /* For messages: what it carries. */
    const struct relay_process *sibling; /* The other relay, or NULL. */
    struct fd_watch channel;
    bool is_congested; /* It has yet to take the connections that it was sent. */
    uint64_t passed;
    struct relay_counts counts;
};

/* Set the members before `child` first. */
void relay_process_init(struct relay_process *relay, const char *task);

/* Starts an installed program. It gets `fds` after the channel. */
int relay_process_start(struct relay_process *relay, const char *program, const int *fds,
                        size_t fd_count, struct error *err);

/* The two relays together leave some of vsock's connections for commands, shares and a stop. */
bool relay_process_has_room(const struct relay_process *relay);

/* Hands over copies of both ends, or of one and -1. If it cannot, the connection is simply not
 * carried. */
void relay_process_pass(struct relay_process *relay, int host_fd, int guest_fd, bool answer_due);

/*
 * Whether a connection is in use. A paused guest cannot take leave of a host that has finished, so
 * then only the others count.
 */
bool relay_process_is_busy(struct relay_process *relay, bool guest_is_paused);

/* Kills it. Returns whether it is gone; until then, call again after each SIGCHLD. */
bool relay_process_remove(struct relay_process *relay);
