/* Directories by path. Any thread. Each returns -1 and sets errno on failure. */
#pragma once

#include "base/util.h"

#include <sys/types.h>

/* As an owner, leaves what is made to the caller. */
#define OWNER_UNCHANGED ((struct owner){(uid_t) - 1, (gid_t) - 1})

struct owner {
    uid_t uid;
    gid_t gid;
};

/* Makes the directory `path` and its parents, where they are missing. */
int make_directories(const char *path, mode_t mode, struct owner owner);
