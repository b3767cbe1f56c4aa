/* The jail around the whole process. It is entered while there is only one thread. */
#pragma once

#include "vmm/telemetry/telemetry.h"

#define JAIL_REASON_BYTES 128

enum jail_layer_index {
    LAYER_USER_NAMESPACE,
    LAYER_MOUNT_NAMESPACE,
    LAYER_NETWORK_NAMESPACE,
    LAYER_IPC_NAMESPACE,
    LAYER_UTS_NAMESPACE,
    LAYER_ROOT,
    LAYER_NO_CAPABILITIES,
    LAYER_LANDLOCK,
    LAYER_LIMITS,
    LAYER_SECCOMP,
    JAIL_LAYERS,
};

struct jail_limit {
    int resource;
    uint64_t most;
};

extern const char *const jail_layer_names[JAIL_LAYERS];
extern const struct jail_limit jail_limits[];
extern const size_t jail_limit_count;

struct jail {
    struct jail_layer layers[JAIL_LAYERS];
    char reasons[JAIL_LAYERS][JAIL_REASON_BYTES];
    /* With an API socket, /proc/self/pagemap, opened without the right to see frames; else -1. */
    int pagemap_fd;
};

/* Joins the cgroup and the network namespace. First of all, so that they hold for all that follows.
 */
int jail_join(const struct jail_config *config, struct error *err);

/*
 * Closes inherited descriptors and enters every layer that the host has but seccomp, which each
 * thread adds. There is no way back, even if it fails.
 */
int jail_enter(struct jail *jail, const struct config *config, struct error *err);

/* Once inside: fails unless the API may use `path`, which need not exist. */
int jail_check_path(const struct jail *jail, const struct jail_config *config, const char *path,
                    struct error *err);
