/*
 * The job that saves a guest. A snapshot is a directory that needs nothing else:
 *
 *     state, memory    the monitor's
 *     manifest.json    see manifest.h
 *     defaults         CONTROL_DEFAULTS
 *     disk-N.img       each disk, counted from 0
 *
 * One for forks is not synced, and a read-only disk may be a symbolic link to the keeper's
 * descriptor. A sleep saves only the first two, in ASLEEP_DIRECTORY.
 */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/job.h"

#define SNAPSHOT_STATE    "state"
#define SNAPSHOT_MEMORY   "memory"
#define SNAPSHOT_DEFAULTS "defaults"

struct snapshot_disk_name {
    char name[sizeof("disk-4294967295.img")];
};
struct snapshot_disk_name snapshot_disk_file(size_t index);

/*
 * Saves at an absolute path; a failure leaves what was there. At the first checkpoint, pause the
 * guest and have its monitor save it. From the second on, the guest may run again.
 */
enum step_result snapshot_job_start(struct job *job, const struct guest_plan *plan,
                                    const struct life_request *request, struct error *err);

/* This has only the first checkpoint. */
enum step_result sleep_job_start(struct job *job, struct error *err);

/* For a job: links what the monitor has saved into ASLEEP_DIRECTORY, for another that starts at
 * once. */
int snapshot_keep_for_restore(struct error *err);
/* For a job: syncs a directory and the files in it. */
int snapshot_sync_files(int directory_fd, struct error *err);
