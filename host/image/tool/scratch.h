/* Scratch disks, which hold a guest's writable layer. */
#pragma once

#include "base/error.h"

/* Makes a sparse file with an empty ext4 at `path`, which must not exist. */
int scratch_create(const char *path, uint64_t size_bytes, struct error *err);
/* Likewise in the state directory, for a disk that goes with its guest: nothing is synced. */
int scratch_create_temporary(const char *path, uint64_t size_bytes, struct error *err);
