/*
 * Opens files below a directory of the host that may change meanwhile. No step follows a symbolic
 * link, so nothing outside the directory is reached.
 */
#pragma once

#include "base/error.h"

#include <limits.h>

struct folder {
    const char *name; /* For messages. */
    int top_fd;       /* The caller's. */
    int last_fd;      /* The directory that was entered last, or -1. */
    char last_path[PATH_MAX];
};

/* `path` is "." or below it, as "./a/b". The descriptor is an O_PATH, until the next call. */
int folder_enter(struct folder *folder, const char *path, struct error *err);

/* Opens for reading what must be a regular file. */
int folder_open_file(struct folder *folder, const char *path, struct error *err);

/* Says that `path` cannot be read, because of errno. */
int folder_fail(const struct folder *folder, const char *path, struct error *err);
