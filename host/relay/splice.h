/* Carries forwarded connections both ways, half-closes too, each in bounded memory. */
#pragma once

#include "host/common/reactor.h"
#include "host/relay/relay_protocol.h"

struct splices {
    struct reactor *reactor;
    struct relay_counts counts;
};

/*
 * Takes over both non-blocking sockets. With `answer_due`, the guest's side starts with the
 * monitor's greeting and init's answer to CONNECT.
 */
void splice_start(struct splices *splices, int host_fd, int guest_fd, bool answer_due);
