/*
 * The file of --events: the monitor's lines and the keeper's own. It never waits for its reader. A
 * line that finds no room is dropped whole, and a "lost" event with the count is written next.
 */
#pragma once

#include "base/util.h"

#include <jansson.h>

struct record {
    int fd; /* -1 if events are not wanted. */
    const char *name;
    uint64_t lost;
    char *unsent; /* The end of a line of which only a part fitted. */
    size_t unsent_bytes;
    bool awaits_room; /* A pipe or a terminal is full, and something is held back. */
};

void record_line(struct record *record, const char *line, size_t length);
/* Takes over `event`, which is complete. */
void record_object(struct record *record, json_t *event);
/* Adds the time and the guest's name. Takes over `members`, an object or NULL. */
void record_event(struct record *record, const char *event, json_t *members);

/* To be called when the file is writable, while `awaits_room` is set. */
void record_take_room(struct record *record);

/* Enlarges a pipe, so that the last events need not wait for its reader. */
void record_make_room(const struct record *record);
