/*
 * A pod's network namespace on the host. The engine's interface stays there, and every frame is
 * passed between it and a tap, whose other end is the guest's eth0. These act on the namespace that
 * the calling thread is in.
 */
#pragma once

#include "host/runtime/container.h"

#define POD_TAP "thimble0"

/* The inode of a network namespace, or 0 with `err`. The host's own is refused. */
uint64_t pod_network_identify(const char *path, struct error *err);
/* Enters that namespace, or a new one if `path` is NULL. */
int pod_network_enter(const char *path, struct error *err);

int pod_network_add_tap(struct error *err);

/*
 * Joins the tap to the engine's interface, and writes that one's addresses, routes and neighbours
 * to the lead's grants. Returns 1, or 0 if the engine has made no interface.
 */
int pod_network_join(const struct container *lead, struct error *err);

/* Leaves the namespace as the engine made it. */
void pod_network_restore(void);
