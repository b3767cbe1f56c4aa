/*
 * The stored record, in the format that docs/record.md describes: where it is, how its events are
 * shared out among files, and how long it stays. Any thread.
 *
 * Each kind of event has files of its own, so that a flood of one kind pushes out no other. Of a
 * kind's numbered files the first and the last two are kept.
 */
#pragma once

#include "host/common/public_error.h"

#define RECORD_FORMAT "1"

/* For the records of guests that have ended. */
#define RECORDS_KEPT_S    (7 * 24 * 3600)
#define RECORDS_MAX       1000
#define RECORDS_MAX_BYTES (256 * MIB)

enum event_kind {
    EVENTS_LIFE,
    EVENTS_COMMANDS,
    EVENTS_CONNECTIONS,
    EVENTS_REFUSALS,
    EVENTS_SHARES,
    EVENTS_OTHER,
    EVENT_KIND_COUNT,
};

struct event_budget {
    const char *name;
    uint64_t file_bytes;
    /* What --events takes before the kind is slowed down; 0 if it never is. */
    uint64_t burst_bytes;
};

extern const struct event_budget event_budgets[EVENT_KIND_COUNT];

struct record_file_name {
    char text[sizeof("connections.18446744073709551615")];
};

struct record_file_name record_file_name(enum event_kind kind, uint64_t number);
bool record_file_parse_name(const char *name, enum event_kind *kind, uint64_t *number);

/*
 * For the holder of the guest's name. Sets an earlier guest's record aside, and returns a new one's
 * directory, which is locked until it is closed; or -1.
 */
int records_create(int registry_fd, const char *name);

/* Likewise for the guest's own record, which an earlier keeper began. */
int records_reopen(int registry_fd, const char *name);

/* Returns its directory. Fails with THIMBLE_ERROR_NOT_FOUND if there is none. */
int records_open(int registry_fd, const char *name, struct error *err);
bool records_has_writer(int record_fd);

/* Removes what is past the limits: at once after a large record, and otherwise once a minute. */
void records_prune(int registry_fd, uint64_t added_bytes);
