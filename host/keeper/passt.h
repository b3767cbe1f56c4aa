/* passt, which carries the link of --net user. There is a new one for each monitor. */
#pragma once

#include "host/keeper/link_plan.h"
#include "host/keeper/tail.h"

struct passt {
    struct reactor *reactor;
    void (*failed)(struct passt *passt); /* It has ended by itself; `reason` says how. */
    struct child child;
    int listener_fd; /* Where the monitor connects. */
    int idle_fd;     /* That connection, in a clone that was given no link. */
    bool killed;
    char reason[THIMBLE_MESSAGE_BYTES];
    struct tail messages;
};

void passt_init(struct passt *passt, struct reactor *reactor, void (*failed)(struct passt *passt));

/* Before each start of the monitor, and after it. Without `carry`, the link leads nowhere. */
int passt_listen(struct passt *passt, struct error *err);
int passt_connect(struct passt *passt, const struct link_plan *link, bool carry, struct error *err);

/* Kills it. Returns whether it is gone; until then, call again after each SIGCHLD. */
bool passt_remove(struct passt *passt);
