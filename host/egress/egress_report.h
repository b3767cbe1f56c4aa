/* Tells the keeper what the guest has asked for, as CONTROL_EGRESS_EVENT. */
#pragma once

#include "host/egress/judge.h"

#define ADVICE_BYTES 640

struct egress_subject {
    int reports_fd;
    uint64_t number; /* Of the connection. */
    char host[EGRESS_NAME_BYTES];
    uint16_t port;
};

/* Begins the frame. `verdict` may be NULL. */
struct wire_buffer report_begin(const struct egress_subject *subject, const char *event,
                                const struct verdict *verdict);
/* Sends and frees it. `advice` is for the user, and says why something failed; or it is NULL. */
void report_send(const struct egress_subject *subject, struct wire_buffer *frame,
                 const char *advice);

/* Says that `what` was refused, and which rule did it, or else that `flag` would allow it. */
void advise(char advice[ADVICE_BYTES], const char *what, const struct verdict *verdict,
            const char *flag);
