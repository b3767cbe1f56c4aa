/* Starts programs. Any thread. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define SPAWN_FDS_MAX 40

struct spawn {
    const char *const *argv; /* argv[0] is a path, or a name to look up in PATH. */
    const int *fds;          /* The child's descriptors from 0 on; -1 gives /dev/null. */
    size_t fd_count;
    const char *directory; /* NULL for this process's. */
    bool new_session;      /* Out of reach of the terminal's signals. */
    bool faces_guest;      /* It gets no environment, since that may hold the caller's secrets. */
};

/*
 * Returns the child's ID, or -1 with errno set. It inherits no other descriptor, and no blocked or
 * ignored signal.
 */
pid_t spawn_program(const struct spawn *spawn, struct error *err);

/* fork(), for a child that gets `death_signal` when this process ends. */
pid_t fork_tied(int death_signal);

/* For a process that could not be started, with errno. Returns -1. */
int spawn_failure(const char *what, struct error *err);
