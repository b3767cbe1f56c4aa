/*
 * What is known of a container on the host: ROOT/ID/state.json.
 *
 * Containers that share a network namespace are a pod, and run in one guest. The first is the pod's
 * lead. The guest ends with it, and its folder also has the pod's grants and a file for each
 * member.
 *
 * The state's members, at "version" 1:
 *   id, bundle, created, annotations, hooks   As in the OCI specification.
 *   status                creating, created, running or paused. It is stopped once `pid` has ended.
 *   pid, pid_start        Its stand-in, and when that started, in ticks since the host's boot.
 *   key, guest_pid        What the guest calls it, and its first process.
 *   lead, guest           The lead's ID, and the guest's name.
 *   grants                The names that it uses in the lead's grants.
 *   cgroup, owns_cgroup   Its cgroup's folder, and whether that was made for it.
 *   network, network_path Of a lead: its namespace's inode, and the path that the engine gave.
 */
#pragma once

#include "host/runtime/runtime.h"

#include <jansson.h>
#include <limits.h>

struct container {
    const struct runtime_call *call;
    char folder[PATH_MAX]; /* With no link in it. */
    json_t *state;
};

static inline void container_close(struct container *container)
{
    json_decref(container->state);
}
#define AUTO_CONTAINER __attribute__((cleanup(container_close)))

/* These set `state` also when they fail. */
int container_claim(const struct runtime_call *call, struct container *container,
                    struct error *err);
int container_load(const struct runtime_call *call, const char *id, struct container *container,
                   struct error *err);
/* Fails if the lead has been deleted, or is another guest's by now. */
int container_load_lead(const struct container *container, struct container *lead,
                        struct error *err);
/* The lead whose network namespace that is, if it still runs. */
bool container_find_lead(const struct runtime_call *call, uint64_t network, struct container *lead);

int container_save(const struct container *container, struct error *err);
/* Makes it the lead of its network namespace, or a member of that lead's pod. */
int container_enrol(const struct container *container, const struct container *lead,
                    struct error *err);
/* The states of a pod's containers, as an array. */
json_t *container_members(const struct container *lead);
void container_remove(const struct container *container);

/* NULL or 0 for a member that is missing. */
const char *container_text(const struct container *container, const char *member);
json_int_t container_number(const struct container *container, const char *member);
/* Takes over `value`. */
void container_set(struct container *container, const char *member, json_t *value);
bool container_is_lead(const struct container *container);

/* Makes the calling process its stand-in. */
void container_set_own_pid(struct container *container);
/* A pidfd of its stand-in, or -1 if that has ended. */
int container_open_pid(const struct container *container);
const char *container_status(const struct container *container);
/* The state as the OCI specification has it. */
json_t *container_describe(const struct container *container);

struct pod_key {
    char text[17];
};
struct pod_key pod_key_new(void);
