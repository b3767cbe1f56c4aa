/* The jail of thimble-share. */
#pragma once

#include "host/share/served.h"
#include "jail/jail_spec.h"

/* In the spec's directories. */
enum share_directory {
    SHARE_DIRECTORY_WRITABLE,
    SHARE_DIRECTORY_READ_ONLY,
};

extern const struct jail share_jail, pod_share_jail;

/*
 * Enters it, and sets `own_fds_fd`. Each `top_fd` becomes the top of a mount that is attached to
 * nothing, so that not even ".." leads out of it. With `is_strict`, a missing layer is an error.
 * A pod's share is the only thing in the helper's root instead, where thimble-runtime mounts on it.
 */
int share_jail_enter(struct share_host *host, struct served *shares, size_t count, bool is_strict,
                     struct error *err);
