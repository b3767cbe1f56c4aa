/*
 * Between a keeper and its thimble-share. The helper reads a guest's bytes, so the keeper trusts
 * nothing that it sends.
 *
 * On the channel, the keeper sends CONTROL_SHARE_LISTEN and CONTROL_SHARE_SAVE. The helper sends
 * only FRAME_ERROR, just before it ends.
 */
#pragma once

#include "protocol/share.h"

#define SHARE_HELPER_PATH "libexec/thimble/thimble-share"

/* The descriptors with which the helper starts. One that is not wanted is /dev/null. */
enum share_fd {
    SHARE_FD_CHANNEL = 3,
    /*
     * A file of one CONTROL_SETTINGS frame: volume..., [hide...], [protect...], nodes (the most for
     * the guest), and the flags [strict], [reports] and [pod].
     */
    SHARE_FD_SETTINGS,
    SHARE_FD_REPORTS,  /* A pipe, for CONTROL_SHARE_CHANGE frames. */
    SHARE_FD_VERSIONS, /* See host/common/versions.h. */
    SHARE_FD_TOPS,     /* For each share, the folder or file. */
};
#define SHARE_FD_SAVED (SHARE_FD_TOPS + SHARES_MAX) /* For each, what a fork's parent saved. */
#define SHARE_FD_COUNT (SHARE_FD_SAVED + SHARES_MAX)
