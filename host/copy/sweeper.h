/*
 * Removes a copy's draft if this process dies while the draft has a name. No handler can do that
 * after SIGKILL, so it takes a process, which starts with the first draft. Most copies have none.
 * Any thread.
 */
#pragma once

#include <sys/types.h>

#define SWEEPER_IDLE ((struct sweeper){.fd = -1})

struct sweeper {
    pid_t pid; /* 0 before the first draft; -1 if no process could be started. */
    int fd;
};

/* For a tree_target's announce_draft, with a struct sweeper as the context. */
void sweeper_watch(void *context, int directory_fd, const char *name);

/* Ends the process, and reaps it. */
void sweeper_stop(struct sweeper *sweeper);
