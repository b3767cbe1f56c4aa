/*
 * Between a keeper and thimble-egress. The helper reads a guest's bytes, so the keeper trusts
 * nothing that it sends.
 *
 * On the channel the keeper sends CONTROL_RELAY with each of the guest's connections, and passes on
 * CONTROL_SET_RULES. The helper sends its counts, as in host/relay/relay_protocol.h.
 */
#pragma once

#include "host/relay/relay_protocol.h"

#define EGRESS_HELPER_PATH "libexec/thimble/thimble-egress"

/* The descriptors with which the helper starts. */
enum egress_fd {
    EGRESS_FD_CHANNEL = RELAY_FD_CHANNEL,
    /*
     * A file of one CONTROL_SETTINGS frame: [allow...], [deny...], [secret...], seed (of the CA),
     * and the host's [https_proxy], [http_proxy] and [no_proxy]. With the flag [own_roots], the
     * user has chosen the next file.
     */
    EGRESS_FD_SETTINGS,
    EGRESS_FD_ROOTS,   /* The certificates that the host trusts. */
    EGRESS_FD_REPORTS, /* A pipe, for CONTROL_EGRESS_EVENT frames; and for a last FRAME_ERROR. */
    EGRESS_FD_COUNT,
};

extern const struct jail egress_jail;
