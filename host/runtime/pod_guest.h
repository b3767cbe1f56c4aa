/* A pod's guest: its size, its start, and the commands of protocol/pod.h. */
#pragma once

#include "host/runtime/container.h"

#define POD_ANSWER_BYTES (64 * KIB)
/* For whatever should be over at once. The guest is hostile, and the host may be busy. */
#define POD_PATIENCE "2m"

static inline void pod_guest_close(thimble_guest **guest)
{
    thimble_close(*guest);
}
#define AUTO_GUEST __attribute__((cleanup(pod_guest_close)))

/*
 * Sets the limits of the lead's cgroup, and starts a guest that ends with this process. The caller
 * is in that cgroup and in the pod's network. `outside` is for SETTINGS_POD_KEY.
 */
thimble_guest *pod_guest_start(struct container *lead, const json_t *config, const char *outside,
                               struct error *err);
thimble_guest *pod_guest_open(const struct container *container, struct error *err);

/* What thimble_inspect() says; and in that, the ID of a process such as "thimble-share". */
json_t *pod_guest_inspect(thimble_guest *guest, struct error *err);
pid_t pod_guest_process(const json_t *facts, const char *program, struct error *err);

/* `argv` and `options` end with NULL; the latter are names and values for thimble_command_set(). */
thimble_process *pod_guest_exec(thimble_guest *guest, const char *const *argv,
                                const char *const *options, struct error *err);

/*
 * Runs a command to its end, for `timeout` at most. If it fails, its stderr is the error. Otherwise
 * *answer, unless `answer` is NULL, is the start of its stdout, to be freed.
 */
int pod_guest_call(thimble_guest *guest, const char *const *argv, const char *timeout,
                   char **answer, struct error *err);
#define POD_ARGV(...) ((const char *[]){__VA_ARGS__, NULL})
