/*
 * Saves a guest. A snapshot is a directory that needs nothing else:
 *
 *     state, memory    the monitor's
 *     manifest.json    see manifest.h
 *     defaults         CONTROL_DEFAULTS
 *     disk-N.img       each disk, counted from 0
 */
#pragma once

#include "client/keeper/keeper.h"

#define SNAPSHOT_STATE    "state"
#define SNAPSHOT_MEMORY   "memory"
#define SNAPSHOT_DEFAULTS "defaults"

struct disk_file {
    char name[sizeof("disk-4294967295.img")];
};
struct disk_file snapshot_disk_file(size_t index);

/* Saves an awake guest at an absolute path. A failure leaves what was there, and the guest as it
 * was. */
int snapshot_save(struct keeper *keeper, const char *path, bool diff, struct error *err);

/* Saves only the state and memory of a paused guest, in the open directory. */
int snapshot_save_memory(struct keeper *keeper, int directory_fd, struct error *err);
