/* Tells a container image from a plain root, and merges its layers. */
#pragma once

#include "host/image/tool/spool.h"
#include "protocol/wire.h"

/*
 * Returns 0 if `files`, the content of a source, are themselves a root. If they describe an image,
 * this verifies it, merges its layers into `rootfs`, adds the fields of host/image/trailer.h to
 * `settings`, and returns 1. `tag` picks one of several images, or is NULL.
 */
int container_load(struct rootfs *files, struct spool *spool, const char *tag,
                   struct rootfs *rootfs, struct wire_buffer *settings, struct error *err);
