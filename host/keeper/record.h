/*
 * The file of --events: the monitor's lines and the keeper's own. It never waits for its reader. A
 * line that finds no room is dropped whole, and a "lost" event with the count is written next.
 */
#pragma once

#include "host/common/reactor.h"
#include "host/include/thimble.h"

#include <jansson.h>

struct event_record {
    struct reactor *reactor;
    int fd; /* -1 if events are not wanted. */
    const char *name;
    uint64_t lost;
    char *unsent; /* The end of a line of which only a part fitted. */
    size_t unsent_bytes;
    struct fd_watch room; /* Watched while a full pipe or terminal holds something back. */
};

void record_init(struct event_record *record, struct reactor *reactor, int fd, const char *name);

void record_line(struct event_record *record, const char *line, size_t length);
/* Takes over `event`, which is complete. */
void record_object(struct event_record *record, json_t *event);
/* Adds the time and the guest's name. Takes over `members`, an object or NULL. */
void record_event(struct event_record *record, const char *event, json_t *members);
/* The last event. */
void record_end(struct event_record *record, const struct thimble_end *end);
