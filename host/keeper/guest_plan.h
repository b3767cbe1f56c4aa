/* What a guest is: its options, and what was settled from them at its start. */
#pragma once

#include "host/common/keeper_protocol.h"
#include "host/common/values.h"
#include "host/keeper/disks.h"
#include "host/keeper/link_plan.h"
#include "host/keeper/share_plan.h"

#include <jansson.h>

#define TRACE_FORBIDS_SLEEP "a traced guest cannot sleep, since its trace ends with its monitor"

enum guest_origin {
    ORIGIN_BOOT,
    ORIGIN_TEMPLATE,
    ORIGIN_SNAPSHOT,
    ORIGIN_FORK,
    ORIGIN_MIGRATION,
};

struct guest_plan {
    struct settings settings;
    char name[GUEST_NAME_MAX_BYTES + 1];
    bool detached, one_shot;
    enum keeper_task task;
    enum guest_origin origin;
    const char *parent; /* Of a fork: the guest's name. Otherwise NULL. */
    const char *source; /* The image or snapshot that the user named, or NULL. */
    uint64_t cpus, memory_bytes;
    struct disks disks;
    struct link_plan link;
    struct share_plan shares;
    int defaults_fd; /* CONTROL_DEFAULTS. */
    char *user;      /* As settled there; NULL for root. */
};

/* Takes the name from the options, or makes one up. */
int plan_choose_name(struct guest_plan *plan, struct error *err);

/* Sizes the machine and plans its link, for a guest that boots. */
int plan_machine(struct guest_plan *plan, struct error *err);

/* Puts the guest's options over the image's or the snapshot's, a frame which it frees. */
int plan_settle_defaults(struct guest_plan *plan, struct wire_buffer *inherited, struct error *err);

/* "boot", "template", "snapshot", "fork" or "migration". */
const char *plan_origin_name(const struct guest_plan *plan);

/* What the guest may do, for the start event. It leaves out the values of variables. */
json_t *plan_describe_policy(const struct guest_plan *plan);

struct guest_facts {
    const char *state;
    time_t started;
    uint64_t deadline_ns;
    pid_t monitor_pid; /* 0 if there is none. */
};

/* The guest's entry in `thimble ls --json`. */
json_t *plan_describe_guest(const struct guest_plan *plan, const struct guest_facts *facts);
