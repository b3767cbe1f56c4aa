#include "host/egress/egress_report.h"

#include "base/io.h"
#include "host/common/keeper_protocol.h"

#include <stdio.h>

struct wire_buffer report_begin(const struct egress_subject *subject, const char *event,
                                const struct verdict *verdict)
{
    struct wire_buffer frame = {0};

    control_begin(&frame, CONTROL_EGRESS_EVENT);
    wire_add_text(&frame, "event", event);
    wire_add_text(&frame, "host", subject->host);
    if (subject->port) {
        wire_add_number(&frame, "port", subject->port);
        wire_add_number(&frame, "connection", subject->number);
    }
    if (verdict) {
        wire_add_text(&frame, "verdict", verdict->allows ? "allowed" : "refused");
        wire_add_text(&frame, "rule", verdict->rule);
    }
    return frame;
}

void report_send(const struct egress_subject *subject, struct wire_buffer *frame,
                 const char *advice)
{
    wire_add_text(frame, "message", advice && advice[0] ? advice : NULL);
    if (!frame->failed)
        write_full(subject->reports_fd, frame->data, frame->length);
    wire_buffer_free(frame);
}

void advise(char advice[ADVICE_BYTES], const char *what, const struct verdict *verdict,
            const char *flag)
{
    if (verdict->rule)
        snprintf(advice, ADVICE_BYTES, "refused %.290s, because of --deny '%.290s'", what,
                 verdict->rule);
    else
        snprintf(advice, ADVICE_BYTES, "refused %.290s; --allow %.290s would allow it", what, flag);
}
