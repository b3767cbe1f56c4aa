/* Mounts the host's shared folders; see protocol/share.h. */
#pragma once

#include "protocol/wire.h"

/* Makes the mounts those of a SETUP or a SHARES. Any other request leaves none. */
int shares_arrange(const struct frame *request, struct error *err);

/* Drops what the kernel has cached and does not use, so that a command sees the host's last edit.
 */
void shares_freshen(void);

/* Waits until the host has all that was written, through mappings too. */
int shares_write_out(struct error *err);

struct overlay_view {
    int store_fd; /* It holds "upper", and stays the mount's. */
    uint64_t since_ns;
};

int shares_find_overlay(const char *path, struct overlay_view *view, struct error *err);
