/*
 * Carries one share's requests from /dev/fuse to the host, as protocol/share.h says. It is a
 * process of its own, since init itself uses the mount, and would wait for its own answer.
 */
#pragma once

#include "base/directory.h"

struct carriage {
    int fuse_fd;
    uint32_t port;
    struct owner owner;
    uint64_t since_ns;
    int stale_timer_fd; /* It is set off when the host says that a cached name is out of date. */
};

/* The process ends with the mount. Returns -1 and sets errno on failure. */
int carrier_start(const struct carriage *carriage);
