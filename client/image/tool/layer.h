/* Reads tar files and directories into a root file system. */
#pragma once

#include "client/image/tool/digest.h"
#include "client/image/tool/spool.h"

#include <sys/stat.h>

/* `tar` may be compressed. Unless it is NULL, `digest` is given all of the uncompressed bytes. */
int layer_add_tar(struct rootfs *rootfs, struct spool *spool, const struct content *tar,
                  struct digest *digest, struct error *err);

/* What tells cheaply whether a source has changed: the identities, sizes and times of its files. */
struct fingerprint {
    struct digest digest;
    struct timespec last_change;
};

void fingerprint_add(struct fingerprint *fingerprint, const struct stat *status);

/* Reads no content. What the caller owns becomes root's. Other file systems are not entered. */
int layer_add_directory(struct rootfs *rootfs, const char *path, struct fingerprint *fingerprint,
                        struct error *err);
