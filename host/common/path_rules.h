/*
 * The patterns of --hide and --protect. They are matched against a path in the guest one name at a
 * time, as an automaton whose state is the set of patterns that are under way. Any thread.
 */
#pragma once

#include "host/common/settings.h"

#define PATH_RULE_PARTS_MAX 512

/* A later one includes the earlier ones, and each holds for all that is below. */
enum path_guard {
    PATH_OPEN,
    PATH_PROTECTED,
    PATH_HIDDEN,
};

struct path_rule_part {
    char *glob; /* NULL for any number of names. */
    enum path_guard guard;
    bool is_last;
};

struct path_state {
    uint64_t awaited[PATH_RULE_PARTS_MAX / 64]; /* A bit for each part that may match next. */
    enum path_guard guard;
    bool leads_to_protected; /* The last name took a protecting pattern one step further. */
};

/* It starts zeroed. */
struct path_rules {
    struct path_rule_part parts[PATH_RULE_PARTS_MAX];
    size_t count;
    struct path_state at_root, at_top; /* Of the guest, and of each share. */
};

int path_rules_add(struct path_rules *rules, const char *pattern, enum path_guard guard,
                   struct error *err);
/* Adds the fields "hide" and "protect". */
int path_rules_read(struct path_rules *rules, const struct frame *frame, struct error *err);
void path_rules_free(struct path_rules *rules);

/* The state at the top of a share that the guest has at this path. The top itself is open. */
struct path_state path_rules_enter(const struct path_rules *rules, const char *guest_path);
/* Moves `state` along one or more names. */
void path_rules_walk(const struct path_rules *rules, struct path_state *state, const char *path);

/* Whether the same paths are guarded below both. */
bool path_states_agree(const struct path_state *a, const struct path_state *b);

/*
 * For a name that exists. Some file systems find a file by another spelling than its own, in ways
 * that no pattern foresees. Returns whether the name is such a spelling, or that cannot be known.
 */
bool path_is_alias(int directory_fd, const char *name);
