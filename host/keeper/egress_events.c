#include "host/keeper/egress_events.h"

#include "host/common/json_values.h"

#include <string.h>

static void keep_advice(struct egress_events *events, const char *given)
{
    struct kept_advice *place = events->advice;
    char text[KEPT_ADVICE_BYTES];

    text_sanitize(text, sizeof(text), given, strlen(given));
    for (struct kept_advice *kept = events->advice; kept < events->advice + ADVICE_KEPT; kept++) {
        if (strcmp(place->text, text) != 0 &&
            (kept->time_ns < place->time_ns || strcmp(kept->text, text) == 0))
            place = kept;
    }
    memcpy(place->text, text, sizeof(text));
    place->time_ns = monotonic_ns();
}

static json_t *members_of(const struct frame *frame)
{
    static const struct {
        const char *key;
        bool is_number;
    } fields[] = {
        {"connection", true},
        {"verdict"},
        {"method"},
        {"host"},
        {"port", true},
        {"path"},
        {"address"},
        {"proxy"},
        {"rule"},
        {"status", true},
        {"outcome"},
        {"secrets", true},
        {"sent_bytes", true},
        {"received_bytes", true},
        {"message"},
    };
    json_t *members = json_object();

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        const char *key = fields[i].key, *text = frame_text(frame, key);

        if (text)
            json_object_set_new(members, key,
                                fields[i].is_number ? json_field_number(frame, key)
                                                    : json_text(text));
    }
    return members;
}

static void take_report(struct report_pipe *pipe, const struct frame *frame)
{
    static const char *const names[] = {"lookup", "egress", "egress_end", "request"};
    struct egress_events *events = CONTAINER_OF(pipe, struct egress_events, pipe);
    const char *name = frame_text(frame, "event"), *message = frame_text(frame, "message");

    if (frame->type == FRAME_ERROR)
        frame_error(frame, &events->failure);
    for (size_t i = 0; name && i < ARRAY_SIZE(names); i++) {
        if (strcmp(name, names[i]) == 0)
            record_event(events->record, names[i], members_of(frame));
    }
    if (name && message)
        keep_advice(events, message);
}

void egress_events_init(struct egress_events *events, struct reactor *reactor,
                        struct event_record *record)
{
    events->record = record;
    report_pipe_init(&events->pipe, reactor, take_report);
}

void egress_events_refuse(struct egress_events *events, const char *why)
{
    record_event(events->record, "egress",
                 json_pack("{ss ss}", "verdict", "refused", "message", why));
    keep_advice(events, why);
}

static int compare_times(const void *first, const void *second)
{
    const struct kept_advice *a = first, *b = second;

    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

void egress_events_advise(struct egress_events *events, uint64_t since_ns,
                          struct wire_buffer *answer)
{
    report_pipe_attend(&events->pipe);
    qsort(events->advice, ADVICE_KEPT, sizeof(*events->advice), compare_times);
    for (size_t i = 0; i < ADVICE_KEPT; i++)
        wire_add_text(answer, "message",
                      events->advice[i].time_ns > since_ns ? events->advice[i].text : NULL);
}
