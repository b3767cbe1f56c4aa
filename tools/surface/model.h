/*
 * The monitor's own machine, made by its own code without KVM. Every back end is a stand-in in a
 * private directory, so no disk, tap or socket of the configuration is touched, or need exist.
 */
#pragma once

#include "vmm/machine.h"

#include <liburing.h>

#define MODEL_RING_RULES_MAX 64
/* The stand-in for vsock's host side listens on this port. */
#define MODEL_VSOCK_PORT 1

struct model {
    const struct config *config; /* As given. */
    struct machine *machine;     /* Its own configuration names the stand-ins. */
    struct config *stand_in;
    char directory[PATH_MAX];

    /* What the disks' rings were restricted to. */
    struct io_uring_restriction ring_rules[MODEL_RING_RULES_MAX];
    unsigned ring_rule_count;
};

/* One at a time. Destroy it even if this fails. */
int model_create(struct model *model, const struct config *config, struct error *err);
/* The stand-ins' descriptors stay open. */
void model_destroy(struct model *model);
