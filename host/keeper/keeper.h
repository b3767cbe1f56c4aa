/*
 * thimble-keeper: one small process for each guest. It owns the monitor, passt, the relay and the
 * guest's files, enforces the lifetime, and cleans up however its caller ends.
 *
 * It is one event loop, in which no handler waits: slow work is a child process, and its end is an
 * event. life.c decides what happens next. keeper.c brings it the events, and runs the steps of
 * keeper_steps.h. Those call the modules that do the work, each of which owns its state and knows
 * nothing of the others'.
 */
#pragma once

/* The descriptors of enum keeper_fd are open. Returns the exit status, once the guest has ended. */
int keeper_main(void);
