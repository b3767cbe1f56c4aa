/*
 * A cgroup for each command, so that all that it started can be found, whatever sessions
 * they have made. On a kernel without cgroup v2 there are none, and these calls do nothing.
 */
#pragma once

#include "protocol/wire.h"

#include <sys/types.h>

struct cgroup {
    int fd;
    uint64_t number; /* 0 for none. */
    bool is_limited;
};

/* An empty cgroup, or none. Pairs with cgroup_release(). */
struct cgroup cgroup_acquire(void);

/* Likewise with the limits of an EXEC_LIMITED, or an error. Release it also after that. */
int cgroup_acquire_limited(struct cgroup *cgroup, const struct frame *request, struct error *err);

/* Leaves *cgroup none. What runs in it lives on, and its directory goes when they have ended. */
void cgroup_release(struct cgroup *cgroup);

/* Kills all that is in it, from Linux 5.14 on, and releases it. */
void cgroup_kill(struct cgroup *cgroup);

/* Whether the process still exists. If so, *number is that of its cgroup, or 0 if none of ours. */
bool cgroup_find(pid_t pid, uint64_t *number);

/* Whether the kernel has killed a process of that limited cgroup for lack of memory. */
bool cgroup_has_victim(uint64_t number);
