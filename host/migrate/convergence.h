/* Decides, round by round, when to slow a migrating guest, to hold its disks and to pause it. */
#pragma once

#include "base/util.h"

/* It starts zeroed. */
struct convergence {
    unsigned rounds; /* That have been sent. */
    /* For the next round. */
    unsigned slow_percent;
    bool holds_disks;

    unsigned slow_level, held_rounds;
    uint64_t bytes_per_s, last_bytes;
};

/* A round has sent that much memory in that time. */
void convergence_note_round(struct convergence *convergence, uint64_t bytes, uint64_t time_ns);

/*
 * Before each round but the first. `memory_bytes` are dirty, and `disk_bytes` is a guess that is 0
 * only if no disk has changed. Returns true if it is time to pause the guest and send the rest.
 */
bool convergence_judge(struct convergence *convergence, uint64_t memory_bytes, uint64_t disk_bytes);
