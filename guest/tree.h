/*
 * Sends and receives trees of files, for both ends of guest/protocol.h. Any thread. The receiver
 * takes one name at a time, relative to a directory that it holds open, so no path of the
 * sender's is ever resolved.
 */
#pragma once

#include "base/directory.h"
#include "guest/wire.h"

#include <limits.h>

struct copy_totals {
    uint64_t entries;
    uint64_t bytes;
    uint64_t skipped;
};

/* If the receiver answers before the end, which it does only to fail, `err` has its reason. */
int tree_send(struct wire_link *link, const char *path, struct copy_totals *totals,
              struct error *err);

struct tree_target {
    const char *path; /* These two are as in FRAME_PUT. */
    const char *name;
    /*
     * Only a trusted sender sets exact modes, and has its directories merged through the symbolic
     * links that are already there. Otherwise the umask applies and set-ID bits are dropped.
     */
    bool trusted;
    struct owner owner; /* For a trusted sender. */
    uint64_t max_bytes;
    uint64_t max_entries;
};

/* A file that does not arrive whole is removed, and the one that it would replace stays. */
int tree_receive(struct wire_link *link, const struct tree_target *target,
                 struct copy_totals *totals, struct error *err);

/* The path of the node at hand, for messages only: a long one is cut short. */
struct tree_trail {
    char text[PATH_MAX];
    size_t lengths[TREE_DEPTH_MAX + 1];
};

void tree_trail_set(struct tree_trail *trail, unsigned depth, const char *name);
