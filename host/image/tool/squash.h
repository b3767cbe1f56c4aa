/*
 * Writes a merged root as a squashfs 4.0 image, in time proportional to its size. The layout is
 * that of Linux's Documentation/filesystems/squashfs.rst and fs/squashfs/squashfs_fs.h.
 */
#pragma once

#include "host/image/tool/spool.h"

/* `image_fd` is an empty file. Equal roots give equal bytes. A root can be written only once. */
int squash_root(struct rootfs *rootfs, struct spool *spool, int image_fd, struct error *err);
