/* Splits one run into phases, by the monitor's events and by what else the caller knows. */
#pragma once

#include "base/util.h"

#include <jansson.h>

#define MILESTONES_MAX 32

/* The end of a phase. */
struct milestone {
    char name[48];
    uint64_t time_ns;
};

/* The caller sets the first two, and leaves the rest zero. Times are on the monotonic clock. */
struct phase_list {
    uint64_t start_ns, end_ns;
    struct milestone milestones[MILESTONES_MAX];
    size_t milestone_count;
    bool has_events, probed;
};

/* The events in a file of --events, as an array. It is empty if there is no such file. */
json_t *events_load(const char *directory, const char *name);

/* The first event of a kind, or NULL. */
json_t *events_find(const json_t *events, const char *kind);

/* 0 for NULL. */
uint64_t event_time_ns(const json_t *event);

/* A phase that ends at that time. One that ends outside the run is left out. */
void phases_add(struct phase_list *phases, const char *name, uint64_t time_ns);

void phases_add_events(struct phase_list *phases, const json_t *events);

/* A result's "profile": the phases, and what else the events say of the monitor. */
json_t *phases_profile(const struct phase_list *phases, const json_t *events);
