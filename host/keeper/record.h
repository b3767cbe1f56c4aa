/*
 * A guest's events, the monitor's and the keeper's own. They go to the stored record, and to the
 * file of --events, whose reader is never waited for. An event that either cannot take is dropped
 * whole, and a "lost" event with the count is written later. docs/record.md has the limits.
 */
#pragma once

#include "host/common/reactor.h"
#include "host/keeper/record_store.h"

#include <jansson.h>

/* For a kind of event that a guest can cause without end. */
struct event_allowance {
    uint64_t spent_bytes, updated_ns;
    uint64_t lost;
};

struct event_record {
    struct reactor *reactor;
    int fd; /* -1 if there is no --events. */
    const char *name;
    uint64_t lost;
    char *unsent; /* The end of a line of which only a part fitted. */
    size_t unsent_bytes;
    struct fd_watch room; /* Watched while a full pipe or terminal holds something back. */
    int pipe_bytes;       /* What `fd` holds, if it is a pipe. */
    struct event_allowance allowances[EVENT_KIND_COUNT];

    struct record_store store;
    uint64_t unstored;
    bool has_ended;
};

void record_init(struct event_record *record, struct reactor *reactor, int fd, const char *name);
/* Starts the stored record, once the name is the guest's. If that fails, none is kept. */
void record_keep(struct event_record *record, int registry_fd);
/* Likewise for a guest that an earlier keeper has kept a record of. */
void record_resume(struct event_record *record, int registry_fd);
/* Whether events go anywhere. */
bool record_is_wanted(const struct event_record *record);

/* One of the monitor's, with its newline. */
void record_line(struct event_record *record, const char *line, size_t length);
/* Likewise. Takes over `event`, which is complete. */
void record_object(struct event_record *record, json_t *event);
/*
 * Adds the time and the guest's name. Takes over `members`, an object or NULL. The event's name
 * decides whose budget it takes from: see the table in record.c.
 */
void record_event(struct event_record *record, const char *event, json_t *members);
/* Likewise, for what only the guest vouches for, which must not push out the rest of its kind. */
void record_hearsay(struct event_record *record, const char *event, json_t *members);
/* The last event. */
void record_end(struct event_record *record, const struct thimble_end *end);
