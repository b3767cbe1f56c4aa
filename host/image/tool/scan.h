/* Reads the names and attributes of a host's directory into a root file system. */
#pragma once

#include "host/image/tool/digest.h"
#include "host/image/tool/folder.h"
#include "host/image/tool/rootfs.h"

#include <sys/stat.h>

/* What tells cheaply whether a source has changed: the identities, sizes and times of its files. */
struct fingerprint {
    struct digest digest;
    struct timespec last_change;
};

void fingerprint_add(struct fingerprint *fingerprint, const struct stat *status);

/* Reads no content. What the caller owns becomes root's. Other file systems are not entered. */
int scan_folder(struct rootfs *rootfs, struct folder *folder, struct fingerprint *fingerprint,
                struct error *err);
