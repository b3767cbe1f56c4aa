/* Files that have no name until they are complete, so that an import that is killed leaves none. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Returns an empty file in the directory that holds `path`. */
int draft_create(const char *path, struct error *err);

/* Syncs it and names it `path`. What is there is replaced if `replaces`; otherwise errno is EEXIST.
 */
int draft_publish(int fd, const char *path, mode_t mode, bool replaces, struct error *err);
