/* Where Thimble's own files are, and small helpers for paths. Any thread. */
#pragma once

#include "base/error.h"

#include <limits.h>

#define MONITOR_PATH "bin/thimble-vmm"

/* A file of this build tree or installation, such as MONITOR_PATH. It must exist. */
int installed_path(const char *relative, char path[PATH_MAX], struct error *err);

/* $THIMBLE_STATE_DIR, else the XDG state directory's "thimble". It may not exist yet. */
int state_directory(char path[PATH_MAX], struct error *err);

/* Says that the failure in `err` was the state directory's, and where that is. Returns -1. */
int blame_state_directory(struct error *err);

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3);

/* Puts `base`, or if that is NULL the working directory, before a relative `given`. */
int path_absolute(const char *given, const char *base, char path[PATH_MAX], struct error *err);

/* A path by which this process reaches its descriptor. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);
