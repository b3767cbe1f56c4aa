/*
 * Puts a snapshot's files in place: write aside, sync, rename. A file that a guest may have mapped
 * is never written to. Nothing here allocates.
 */
#pragma once

#include "vmm/api/api.h"

#define PUBLISH_SUFFIX ".thimble-new"

struct publication {
    int state_fd, memory_fd; /* New and empty. */

    /* The directory is empty for a snapshot that is two paths. */
    char directory[PATH_MAX], state[PATH_MAX], memory[PATH_MAX];
    char staged_directory[PATH_MAX], staged_state[PATH_MAX], staged_memory[PATH_MAX];
    bool keep_staged_state;
};

int publish_begin(struct publication *publication, const struct snapshot_request *request,
                  struct error *err);
int publish_commit(struct publication *publication, struct error *err);
/* After a publish_begin() that succeeded: removes what is staged, or what was replaced. */
void publish_end(struct publication *publication);
