/* What a jailed process may see of the file system: its root, and Landlock's rules. */
#pragma once

#include "base/error.h"
#include "jail/jail_spec.h"

#define VIEW_DIRS_MAX 19

struct view_dir {
    const struct jail_directory *kind;
    char *given; /* As the user spells it, which must go on working. */
    char *real;  /* Both are NULL for a directory that is known by `fd`. */
    int fd;
};

struct view {
    struct view_dir dirs[VIEW_DIRS_MAX];
    unsigned count;
    bool whole; /* One of them is "/", so there is no root to make. */
};

/* `kind` is one of the spec's. Free the view even if this fails. */
int view_add_path(struct view *view, const struct jail_directory *kind, const char *path,
                  struct error *err);
void view_free(struct view *view);

/* These two are for jail.c. They return 0, or the errno for which the host lacks the layer. */

/*
 * Moves to a read-only root that holds only the directories, each at its own path. Needs a mount
 * namespace. Returns -1 if it fails after the old root is gone.
 */
int view_make_root(const struct view *view, struct error *err);
int view_apply_landlock(const struct view *view, bool may_connect);
