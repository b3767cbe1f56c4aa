/* The guests that the tests of copies talk to: one with init's own codec, and scripted ones. */
#pragma once

#include "host/copy/copy.h"
#include "tests/unit/unit.h"

/* Of the latest copy. */
extern struct copy_totals totals;
extern struct error err;

/* Runs a command that must succeed. */
void shell(const char *command);

/* With 1, the guest neither names a tree level nor looks for one, as the first release. */
extern unsigned guest_tree_level;

/* Copies to or from a child process that does what thimble-init does. */
int copy_with_init(copy_function *copy, const struct copy_request *request);

struct peer_node {
    enum frame_type type;
    const char *name; /* For DATA, the bytes. */
    const char *key;
    const char *value;
};

/* clang-format off */
#define TOP {FRAME_DIRECTORY, "../../victim"}
#define END {FRAME_LEAVE}, {FRAME_TREE_END}
/* clang-format on */

/* Sends `nodes` up to one that is zero, each `repeat` times, and all with the mode 07777. */
void send_script(int fd, const struct peer_node *nodes, unsigned repeat);

/* Copies from a guest that sends a script, and then hangs up or, given `idle_ms`, stalls. */
int copy_with_script(copy_function *copy, const struct copy_request *request,
                     const struct peer_node *nodes, unsigned repeat, uint32_t idle_ms);
