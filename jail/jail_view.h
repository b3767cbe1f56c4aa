/* What the jailed process may see of the file system: its root, and Landlock's rules. */
#pragma once

#include "vmm/config/config.h"

#define VIEW_DIRS_MAX (CONFIG_ALLOW_DIRS_MAX + 3)

struct view_dir {
    char *given; /* As the configuration spells it, which must go on working. */
    char *real;
    bool for_files; /* Else it is there only for a socket. */
};

struct view {
    struct view_dir dirs[VIEW_DIRS_MAX];
    unsigned count;
    bool whole; /* One of them is "/", so there is no root to make. */
};

/* Lists the directories of the sockets and the allowed ones. Free the view even if it fails. */
int view_plan(struct view *view, const struct config *config, struct error *err);
void view_free(struct view *view);

/* These two return 0, or the errno for which the host lacks the layer. */

/*
 * Moves to a read-only root that holds only the directories, each at its own path. Needs a mount
 * namespace. Returns -1 if it fails after the old root is gone.
 */
int view_make_root(const struct view *view, struct error *err);
int view_apply_landlock(const struct view *view);
