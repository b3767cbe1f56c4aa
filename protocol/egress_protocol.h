/*
 * A guest's way out with no network interface. To the host, all of it is untrusted: any program of
 * the guest's may speak it, and init decides nothing.
 *
 * EGRESS has init take over the guest's outgoing TCP connections and its DNS queries. It takes the
 * keys of REFRESH, and the flag [trust]: fetch the host's certificates, and have programs trust
 * them.
 *
 * For each thing that it needs, the guest connects to the host's vsock port EGRESS_PORT, and sends
 * a struct egress_request. Then:
 *
 * - EGRESS_LOOK_UP: the host sends "1" if a rule permits the name, or else "0", and closes.
 * - EGRESS_CONNECT: both sides send chunks, as in protocol/chunks.h. A refusal is a reset.
 * - EGRESS_CERTIFICATES: the host sends chunks of PEM.
 */
#pragma once

#include <stdint.h>

#define EGRESS_PORT 1026
/* Where programs send their queries. Init answers at any address. */
#define EGRESS_RESOLVER "198.18.0.2"

#define EGRESS_NAME_BYTES 254

enum egress_kind {
    EGRESS_LOOK_UP = 1,
    EGRESS_CONNECT = 2,
    EGRESS_CERTIFICATES = 3,
};

struct egress_request {
    uint8_t kind, reserved;
    uint16_t port;                /* Little-endian. */
    char host[EGRESS_NAME_BYTES]; /* A name or an address, and a NUL. */
};
