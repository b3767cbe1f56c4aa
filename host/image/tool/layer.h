/* Reads a tar file into a root file system. */
#pragma once

#include "host/image/tool/digest.h"
#include "host/image/tool/spool.h"

struct layer_checks {
    /* A digest shows that it is whole, so it may stop after a member's last byte, as umoci's do. */
    bool has_digest;
    struct digest *expanded; /* Unless NULL, it is given all of the uncompressed bytes. */
    bool is_dense;           /* Its files may hold no more bytes than it does. */
};

/* What `tar` reads may be compressed. Its members' content goes to the spool. */
int layer_add_tar(struct rootfs *rootfs, struct spool *spool, struct reader *tar,
                  struct layer_checks checks, struct error *err);
