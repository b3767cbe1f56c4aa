/*
 * The cache of imported images. KEY.img is an image, named by the digest of its content.
 * FINGERPRINT.source is a symbolic link to it, so that a source that is unchanged is not even read.
 */
#pragma once

#include "host/image/tool/unpacker.h"

#include <limits.h>

/*
 * Imports the unpacker's source unless the cache has it. Processes that want the same one share the
 * work. Returns the image, open for reading, since a prune may take its `path` away at any moment.
 */
int cache_resolve(struct unpacker *unpacker, char path[PATH_MAX], struct error *err);

struct prune_totals {
    uint64_t removed;
    uint64_t freed_bytes;
};

/* How long ago the image with this status was last used. */
uint64_t cache_unused_ms(const struct stat *status);

/* Removes the images that were last used at least `age_ms` ago. */
int cache_prune(uint64_t age_ms, struct prune_totals *totals, struct error *err);
