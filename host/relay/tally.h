/* A relay's side of the counts in relay_protocol.h. */
#pragma once

#include "host/common/reactor.h"
#include "host/relay/relay_protocol.h"

/* It starts zeroed. */
struct relay_tally {
    struct relay_counts reported;
    bool is_behind; /* The keeper had no room for the counts. */
};

/* Call it after each turn. */
void relay_tally_report(struct relay_tally *tally, struct reactor *reactor,
                        struct fd_watch *channel, struct relay_counts counts);
