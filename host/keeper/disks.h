/*
 * A guest's disks, in its order: the root, those of --disk, then the writable layer. The keeper
 * holds each open, so that it outlasts a pruned cache or a replaced snapshot while the guest
 * sleeps.
 */
#pragma once

#include "host/common/settings.h"
#include "host/keeper/argument_list.h"

#define DISKS_MAX (SETTINGS_DISKS_MAX + 2)

enum disk_role {
    DISK_ROOT,
    DISK_DATA,
    DISK_SCRATCH,
};

struct guest_disk {
    int fd;
    enum disk_role role;
    bool read_only, direct, raw;
    bool immutable;  /* Nobody changes the file, so a snapshot may link to it. */
    bool persistent; /* The guest's writes are of use after it has ended. */
    uint64_t size_bytes;
    char *name; /* For messages. */
};

struct disks {
    struct guest_disk items[DISKS_MAX];
    size_t count;
    const char *root_type;
    size_t seed_index; /* Of the disk of --cloud-init in a guest that boots, or 0. */
};

/* Adds the file at `path`, described by all of `disk` but its descriptor, size and name. */
int disks_add_path(struct disks *disks, const char *path, struct guest_disk disk,
                   struct error *err);
/* Likewise for the descriptor in `disk`, which it takes over. */
int disks_add_open(struct disks *disks, const char *name, struct guest_disk disk,
                   struct error *err);
/* Adds a value of --disk. */
int disks_add_option(struct disks *disks, const char *text, struct error *err);

bool disks_root_has_partitions(const struct disks *disks);
bool disks_any_persistent(const struct disks *disks);
uint64_t disks_scratch_bytes(const struct disks *disks);

/* Tells the user that the host failed a write to the disk with errno `number`. */
void disk_explain_loss(const struct guest_disk *disk, int number, struct error *err);

/* Whether another process has locked one that the user named. */
bool disks_any_taken(const struct disks *disks);
/* Whether a monitor still holds one that is writable. */
bool disks_any_being_written(const struct disks *disks);
/* Holds or gives up the locks that the monitor takes, for the time that there is none. */
int disks_set_locked(const struct disks *disks, bool locked, struct error *err);

void disks_add_arguments(const struct disks *disks, struct arguments *arguments);
/* The guest of a template still has to learn their sizes. */
void disks_add_setup(const struct disks *disks, bool are_new, struct wire_buffer *request);

/* Copies a message of the monitor's, with the disks' names for the descriptors that it got. */
void disks_name_in_message(const struct disks *disks, const char *message, char *named,
                           size_t size);
