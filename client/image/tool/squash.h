/* Turns a merged root into one tar stream, and that into a squashfs image. */
#pragma once

#include "client/image/tool/digest.h"
#include "client/image/tool/spool.h"

/*
 * Unless `digest` is NULL it is given the stream, which depends on nothing but what is in the root.
 * Unless `image_fd` is -1, the image is written there.
 */
int squash_root(struct rootfs *rootfs, const struct spool *spool, struct digest *digest,
                int image_fd, struct error *err);
