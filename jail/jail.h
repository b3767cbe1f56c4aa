/*
 * The jail around a whole process, which is entered while there is only one thread. Each thread
 * then adds its filter (jail_thread.h).
 */
#pragma once

#include "jail/jail_view.h"

#define JAIL_REASON_BYTES 128

extern const char *const jail_layer_names[JAIL_LAYERS];

/* What a spec leaves to run time. All zeros is a jail with no directory, for the same user. */
struct jail_site {
    struct view view;
    bool has_uid, has_gid;
    uint32_t uid, gid;
    bool keeps_network; /* It has joined a network namespace already. */
    bool wants_pagemap;
    /*
     * For a view of descriptors, whose root stays empty. It runs in the new mount namespace while
     * that has the old root, and returns 0 or an errno.
     */
    int (*before_root)(void *context);
    void *context;
};

struct jail_layer {
    const char *name;
    const char *missing; /* Why the host lacks the layer, or NULL. */
};

struct jail_outcome {
    struct jail_layer layers[JAIL_LAYERS];
    char reasons[JAIL_LAYERS][JAIL_REASON_BYTES];
    /* If wanted, /proc/self/pagemap, opened without the right to see frames; else -1. */
    int pagemap_fd;
};

/*
 * Enters every layer of the spec that the host has, but seccomp. The caller decides what a missing
 * one means. There is no way back, even if it fails.
 */
int jail_enter(const struct jail *jail, const struct jail_site *site, struct jail_outcome *outcome,
               struct error *err);
