/*
 * The clones of a snapshot all begin by writing much the same pages. The first one lists them in
 * the state directory, and the monitors of later ones copy them at their start, for less than the
 * faults would cost. A list is only a hint, so nothing here fails.
 */
#pragma once

#include "base/util.h"

struct written {
    int list_fd;   /* For the monitor, or -1. */
    int memory_fd; /* The snapshot's, while this clone is making the list; else -1. */
    int registry_fd;
    ino_t inode;
    pid_t monitor_pid;
    uint64_t memory_bytes;
    char name[80];
};

void written_init(struct written *written);

/* Opens the list of the snapshot in that directory. If there is none, this clone will make it. */
void written_open(struct written *written, int registry_fd, int snapshot_fd);

/*
 * For when the clone is ready, and then for when its first command has ended. The second list
 * replaces the first, unless it is too long.
 */
void written_note_start(struct written *written, pid_t monitor_pid, uint64_t memory_bytes);
void written_note_command(struct written *written);

/* For when the monitor goes. */
void written_close(struct written *written);
