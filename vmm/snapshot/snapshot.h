/* Saves a paused guest, and restores one before it has threads. Control thread only. */
#pragma once

#include "base/snapshot_file.h"
#include "vmm/api/api.h"
#include "vmm/machine.h"
#include "vmm/snapshot/memory.h"

/* A snapshot on its way in. It is untrusted. */
struct saved_guest {
    struct snapshot_file file;
    const char *path;
    int memory_fd;
    bool has_power_button;
};

/* Checks the files that config->restore names, and fills `config` with their machine. */
int snapshot_open(struct saved_guest *saved, struct config *config, struct error *err);
/* Loads the devices and the vCPUs, and tells the guest that it is of a new generation. */
int snapshot_restore(struct saved_guest *saved, struct machine *machine, struct error *err);
void snapshot_close(struct saved_guest *saved);

/* Room for taking snapshots, set aside before the jail. `origin` is NULL after a boot. */
struct snapshots *snapshots_create(struct machine *machine, const struct saved_guest *origin,
                                   struct error *err);

/*
 * If it fails, a later diff still holds every change, and what was at the paths is whole unless it
 * had to be written in place (publish.h).
 */
int snapshots_take(struct snapshots *snapshots, const struct snapshot_request *request,
                   int pagemap_fd, struct error *err);
/* Writes only a state file, which fits any memory of the guest's size. */
int snapshots_save_state(struct snapshots *snapshots, int fd, struct error *err);
/* For when the dirty pages are put to another use: the next diff holds everything. */
void snapshots_forget_previous(struct snapshots *snapshots);
struct memory_hints snapshots_hints(struct snapshots *snapshots, int pagemap_fd);
