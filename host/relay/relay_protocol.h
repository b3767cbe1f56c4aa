/*
 * Between a keeper and thimble-relay, on a sequenced-packet socket. The keeper sends CONTROL_RELAY
 * for each connection. The relay sends its counts whenever they change, and ends with the socket.
 */
#pragma once

#include <stdint.h>

#define RELAY_PATH            "libexec/thimble/thimble-relay"
#define RELAY_FD_CHANNEL      3
#define RELAY_CONNECTIONS_MAX 1000
/* Both ends of each connection, and room for what a relay starts with and for its event loop. */
#define RELAY_OPEN_FILES_MAX (2 * RELAY_CONNECTIONS_MAX + 16)

struct relay_counts {
    uint64_t finished;     /* Since the start. */
    uint64_t left_by_host; /* Still open, though the host's side has no more to send. */
};
