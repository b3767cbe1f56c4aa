/*
 * A cgroup for each attached command, so that all that it started can be found, whatever sessions
 * they have made. On a kernel without cgroup v2 there are none, and these calls do nothing.
 */
#pragma once

#include "base/util.h"

#include <sys/types.h>

struct cgroup {
    int fd;
    uint64_t number; /* 0 for none. */
};

/* An empty cgroup, or none. Pairs with cgroup_release(). */
struct cgroup cgroup_acquire(void);

/* Leaves *cgroup none. What runs in it lives on, and its directory goes when they have ended. */
void cgroup_release(struct cgroup *cgroup);

/* Kills all that is in it, from Linux 5.14 on, and releases it. */
void cgroup_kill(struct cgroup *cgroup);

/* Whether the process still exists. If so, *number is that of its cgroup, or 0 if none of ours. */
bool cgroup_find(pid_t pid, uint64_t *number);
