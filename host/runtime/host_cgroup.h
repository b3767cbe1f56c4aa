/* A container's cgroup on the host (v2). A lead's also holds the processes of the guest. */
#pragma once

#include "host/runtime/container.h"

/* 0 is no limit. */
struct pod_limits {
    uint64_t memory_bytes, cpus;
};

/* The cgroup.procs of the cgroup that this process is in. */
int host_cgroup_own_members(char path[PATH_MAX], struct error *err);

/* Makes the cgroup that `config` names, and notes it in the state. */
int host_cgroup_make(struct container *container, const json_t *config, struct error *err);
int host_cgroup_join(const struct container *container, struct error *err);

/* The limits of the cgroup above the container's, which for a sandbox is the pod's. */
struct pod_limits host_cgroup_parent_limits(const struct container *container);
/* Applies the limits on CPUs in `resources`, and a limit on memory unless that is 0. */
int host_cgroup_limit(const struct container *container, const json_t *resources,
                      uint64_t memory_bytes, struct error *err);

/*
 * Has the host's kernel kill a child for lack of memory in the container's cgroup, since engines
 * learn of such an end only from that cgroup's own events. The caller moves to `outside`.
 */
void host_cgroup_raise_out_of_memory(const struct container *container, const char *outside);

/* Lets the guest's processes end by themselves first, since they clean up. */
int host_cgroup_remove(const struct container *container, struct error *err);
