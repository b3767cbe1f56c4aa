/* The sender's side of the rounds. For a job, beside a monitor that tracks dirty pages. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/monitor_memory.h"
#include "host/migrate/convergence.h"
#include "host/migrate/disk_scan.h"
#include "host/migrate/offer.h"

/* Set the members down to `pending`, and leave the rest zero. */
struct rounds_sender {
    const struct guest_plan *plan;
    struct migration_stream *stream;
    int progress_fd;          /* Or -1. */
    uint64_t skipped;         /* Bit N is set if disk N is not to be sent any more. */
    uint64_t disk_bytes_left; /* A guess, for the progress. */
    struct page_set pending;  /* Open. */

    struct convergence convergence;
    uint64_t pause_began_ns;
    uint64_t disk_writes[DISKS_MAX], scanned_writes[DISKS_MAX];
    uint64_t next_progress_ns;
    bool has_open_line;
    struct disk_scan scans[DISKS_MAX];
    uint8_t *window;
};

/* Pauses the guest, and reads its state into memory that is to be freed. */
int sender_pause(struct offer_part *state, struct error *err);
int sender_resume(struct error *err);

/* Sends all, up to the last STATE. The guest is then paused; after a failure it may be anyhow. */
int sender_run_rounds(struct rounds_sender *sender, struct error *err);
/* Clears the terminal's line. */
void sender_end_progress(const struct rounds_sender *sender);
