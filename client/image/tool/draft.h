/* Files that have no name until they are complete, so that an import that is killed leaves none. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define DRAFT_PATH_BYTES sizeof("/proc/self/fd/-2147483648")

/* Returns an empty file in the directory that holds `path`. */
int draft_create(const char *path, struct error *err);

/* A path by which this process, or one that inherits the descriptor, can open it. */
void draft_path(int fd, char path[DRAFT_PATH_BYTES]);

/* Syncs it and names it `path`. What is there is replaced if `replaces`; otherwise errno is EEXIST.
 */
int draft_publish(int fd, const char *path, mode_t mode, bool replaces, struct error *err);

/* Copies all of a file or block device to an empty file, with holes for its zeros. */
int copy_sparse(int from, int to);
