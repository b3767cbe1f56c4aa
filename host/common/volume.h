/* The values of --volume, --hide and --protect. Any thread. */
#pragma once

#include "host/common/values.h"
#include "protocol/share.h"

/* HOST:GUEST[:MODE] */
struct volume {
    char host[PATH_MAX];
    char guest[PATH_MAX]; /* With no empty component, and no slash at its end. */
    enum share_mode mode;
};

int parse_volume(const char *text, struct volume *volume, struct error *err);

/* The form that is kept has the mode, and a host path with no link in it. */
int value_volume(struct value *value, struct error *err);
int value_glob(struct value *value, struct error *err);

/*
 * Opens the host's side as O_PATH. It follows no link, since a guest that shares a folder above may
 * have planted one after the path was given.
 */
int volume_open(const struct volume *volume, struct error *err);

/* What follows `folder` in `path`: "" for the folder itself. NULL if the path is not in it. */
const char *path_within(const char *path, const char *folder);

/* Opens a path that has no link in it and, unless `top_fd` is AT_FDCWD, stays beneath that. */
int open_unlinked(int top_fd, const char *path, int flags);
