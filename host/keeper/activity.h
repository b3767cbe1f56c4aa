/*
 * Records commands and copies, which go straight from their callers to the guest. It learns of them
 * from the library's notes, and of a detached command's end from the guest's reports. Every one
 * that gets an event for its start gets one for its end, whatever becomes of its caller.
 */
#pragma once

#include "host/keeper/record.h"
#include "protocol/wire.h"

struct noted_work;

struct activity {
    struct event_record *record;
    struct noted_work *latest; /* The list of those that have not ended. */
    uint64_t count;
    unsigned unattended_count; /* Detached commands whose callers have left. */
};

/* `number` belongs to the note's attachment, and starts as 0. Returns whether it was a note. */
bool activity_take_note(struct activity *activity, uint64_t *number, const struct frame *note);
/* The attachment has been closed. */
void activity_take_leave(struct activity *activity, uint64_t number);
/* It is hostile. */
void activity_take_report(struct activity *activity, const struct frame *report);
/* The guest has ended. */
void activity_close(struct activity *activity);
