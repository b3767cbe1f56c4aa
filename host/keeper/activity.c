#include "host/keeper/activity.h"

#include "host/common/keeper_protocol.h"
#include "host/keeper/json.h"
#include "protocol/detached_protocol.h"

/* More than a guest runs at once, unless it hides their ends. */
#define UNATTENDED_MAX (4 * DETACHED_RUNNING_MAX)

struct noted_work {
    struct noted_work *earlier;
    uint64_t number, began_ns;
    uint64_t tag, command_id; /* Of a detached command; otherwise 0. */
    bool is_copy, is_unattended;
};

static json_t *json_flag(const struct frame *frame, const char *key)
{
    return frame_text(frame, key) ? json_true() : NULL;
}

static json_t *json_unless_zero(uint64_t number)
{
    return number > 0 && number <= INT64_MAX ? json_integer((json_int_t)number) : NULL;
}

static json_t *describe_command(const struct frame *note)
{
    return json_pack("{so so so* so* so* so* so* so*}", "arguments", json_field_texts(note, "arg"),
                     "env", json_field_texts(note, "env"), "workdir",
                     json_text(frame_text(note, "dir")), "user",
                     json_text(frame_text(note, "user")), "detached", json_flag(note, "detach"),
                     "memory_bytes", json_field_number(note, "memory_bytes"), "pids_limit",
                     json_field_number(note, "pids"), "truncated", json_flag(note, "truncated"));
}

static json_t *describe_copy(const struct frame *note)
{
    return json_pack("{ss so? so? so*}", "direction", frame_text(note, "inward") ? "in" : "out",
                     "host_path", json_text(frame_text(note, "host_path")), "guest_path",
                     json_text(frame_text(note, "guest_path")), "truncated",
                     json_flag(note, "truncated"));
}

/* From the fields that EXIT and a note have in common. */
static json_t *describe_status(const char *outcome, const struct frame *frame)
{
    return json_pack("{so? so* so* so*}", "outcome", json_text(outcome), "status",
                     json_field_number(frame, "status"), "signal",
                     json_field_number(frame, "signal"), "out_of_memory",
                     json_flag(frame, "out_of_memory"));
}

static json_t *describe_end(const struct frame *note)
{
    json_t *members = describe_status(frame_text(note, "outcome"), note);

    json_object_update_new(members,
                           json_pack("{so* so* so*}", "entries", json_field_number(note, "entries"),
                                     "bytes", json_field_number(note, "bytes"), "message",
                                     json_text(frame_text(note, "message"))));
    return members;
}

/* Takes over `more`. */
static json_t *identify(const struct noted_work *operation, json_t *more)
{
    json_t *members = json_pack("{so* so*}", "number", json_unless_zero(operation->number),
                                "command_id", json_unless_zero(operation->command_id));

    json_object_update_new(members, more);
    return members;
}

static void forget(struct activity *activity, struct noted_work *operation)
{
    struct noted_work **link = &activity->latest;

    while (*link != operation)
        link = &(*link)->earlier;
    *link = operation->earlier;
    activity->unattended_count -= operation->is_unattended;
    free(operation);
}

/* Takes over `members`. */
static void end_operation(struct activity *activity, struct noted_work *operation, json_t *members)
{
    uint64_t duration_ms = (monotonic_ns() - operation->began_ns) / NS_PER_MS;

    json_object_set_new(members, "duration_ms", json_integer((json_int_t)duration_ms));
    record_event(activity->record, operation->is_copy ? "copy_end" : "command_end",
                 identify(operation, members));
    forget(activity, operation);
}

static void end_unheard(struct activity *activity, struct noted_work *operation,
                        const char *outcome)
{
    end_operation(activity, operation, json_pack("{ss}", "outcome", outcome));
}

static uint64_t begin_operation(struct activity *activity, const struct frame *note, bool is_copy)
{
    struct noted_work begun = {activity->latest, ++activity->count, monotonic_ns(),
                               frame_number(note, "tag", 0), .is_copy = is_copy};
    struct noted_work *operation = malloc(sizeof(*operation));

    record_event(activity->record, is_copy ? "copy" : "command",
                 identify(&begun, is_copy ? describe_copy(note) : describe_command(note)));
    if (operation) {
        *operation = begun;
        activity->latest = operation;
    }
    return begun.number;
}

/* The caller and the guest both tell the ID, and either may be first. */
static void learn_id(struct activity *activity, struct noted_work *operation, uint64_t id)
{
    if (operation->command_id || !id)
        return;
    operation->command_id = id;
    record_event(activity->record, "command_detached", identify(operation, NULL));
}

static struct noted_work *find_by_number(const struct activity *activity, uint64_t number)
{
    struct noted_work *operation = activity->latest;

    while (operation && operation->number != number)
        operation = operation->earlier;
    return operation;
}

bool activity_take_note(struct activity *activity, uint64_t *number, const struct frame *note)
{
    struct noted_work *operation = *number ? find_by_number(activity, *number) : NULL;

    switch ((int)note->type) {
    case CONTROL_NOTE_COMMAND:
    case CONTROL_NOTE_COPY:
        if (!*number)
            *number = begin_operation(activity, note, (int)note->type == CONTROL_NOTE_COPY);
        return true;
    case CONTROL_NOTE_DETACHED:
        if (operation && frame_number(note, "id", 0))
            learn_id(activity, operation, frame_number(note, "id", 0));
        else if (operation)
            end_unheard(activity, operation, "unknown");
        return true;
    case CONTROL_NOTE_END:
        if (operation)
            end_operation(activity, operation, describe_end(note));
        return true;
    default:
        return false;
    }
}

void activity_take_leave(struct activity *activity, uint64_t number)
{
    struct noted_work *operation = number ? find_by_number(activity, number) : NULL;

    if (!operation)
        return;
    if (!operation->tag) {
        end_unheard(activity, operation, "abandoned");
    } else if (activity->unattended_count == UNATTENDED_MAX) {
        end_unheard(activity, operation, "unknown");
    } else {
        operation->is_unattended = true;
        activity->unattended_count++;
    }
}

/* A report with no known tag is of a command that a clone or a fork has inherited, or is a lie. */
void activity_take_report(struct activity *activity, const struct frame *report)
{
    struct noted_work stranger = {.command_id = frame_number(report, "id", 0)};
    uint64_t tag = frame_number(report, "tag", 0);
    struct noted_work *operation = tag ? activity->latest : NULL;

    while (operation && operation->tag != tag)
        operation = operation->earlier;
    if (operation)
        learn_id(activity, operation, stranger.command_id);

    if (report->type == FRAME_VICTIM) {
        json_t *victim = json_pack("{so*}", "command", json_text(frame_text(report, "name")));

        record_hearsay(activity->record, "out_of_memory",
                       identify(operation ? operation : &stranger, victim));
    } else if (report->type == FRAME_ENDED && operation) {
        end_operation(activity, operation, describe_status("exited", report));
    } else if (report->type == FRAME_ENDED) {
        record_hearsay(activity->record, "command_end",
                       identify(&stranger, describe_status("exited", report)));
    }
}

void activity_close(struct activity *activity)
{
    while (activity->latest)
        end_unheard(activity, activity->latest, "guest_ended");
}
