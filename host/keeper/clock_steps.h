/* Sets the guest's wall clock again when the host's has been set, or the host has resumed. */
#pragma once

#include "host/keeper/agent.h"

struct clock_steps {
    struct fd_watch timer;
    struct step_listener listener;
    bool guest_runs, is_stale;
    struct agent agent; /* One of its own, so that it holds up no other request. */
};

int clock_steps_open(struct clock_steps *steps, struct reactor *reactor, struct error *err);

/* A guest that does not run is told once it does. */
void clock_steps_follow(struct clock_steps *steps, bool guest_runs);
