/*
 * Expands a stream that is plain or compressed with gzip, bzip2, xz, zstd or lz4, and verifies the
 * checksums that it has. Those are at its end, so read all of it. The CMake target is `expander`.
 */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* For the end of a message about a stream that is not whole. */
#define DAMAGE_CURE "fetch or save it again"

/* Points *bytes at the next piece, and returns its length, 0 at the end, or -1. */
typedef ssize_t expander_source(void *context, const void **bytes, struct error *err);

/* The first piece has two bytes or more, unless it is all. Returns NULL on failure. */
struct expander *expander_open(expander_source *source, void *context, struct error *err);

/* Returns as an expander_source does. A failure is told in the `err` of expander_open(). */
ssize_t expander_next(struct expander *expander, const void **bytes);

/* Takes NULL too. */
void expander_close(struct expander *expander);
