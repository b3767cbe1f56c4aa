/* What thimble-egress reports: it goes into the record, and its advice to the guest's user. */
#pragma once

#include "host/keeper/record.h"
#include "host/keeper/report_pipe.h"

#define ADVICE_KEPT       10
#define KEPT_ADVICE_BYTES 640

struct egress_events {
    struct event_record *record;
    struct error failure; /* Why the helper has ended, if it said. */
    struct kept_advice {
        uint64_t time_ns;
        char text[KEPT_ADVICE_BYTES];
    } advice[ADVICE_KEPT];
    struct report_pipe pipe;
};

void egress_events_init(struct egress_events *events, struct reactor *reactor,
                        struct event_record *record);

/* For a connection that the helper never gets. */
void egress_events_refuse(struct egress_events *events, const char *why);

/* Adds a field "message" for each different piece of advice since then. */
void egress_events_advise(struct egress_events *events, uint64_t since_ns,
                          struct wire_buffer *answer);
