/*
 * The clones of a snapshot all begin by writing much the same pages. The first one lists them in
 * the state directory, and the monitors of later ones copy them at their start, for less than the
 * faults would cost. A list is only a hint, so nothing here fails.
 */
#pragma once

#include "base/util.h"

struct keeper;

struct written {
    int list_fd;   /* For the monitor, or -1. */
    int memory_fd; /* The snapshot's, while this clone is making the list; else -1. */
    char name[80];
};

/* Opens the list of the snapshot in that directory. If there is none, this clone will make it. */
void written_open(struct keeper *keeper, int snapshot_fd);

/*
 * For when the clone is ready, and then for when its first command has ended. The second list
 * replaces the first, unless it is too long.
 */
void written_note_start(struct keeper *keeper);
void written_note_command(struct keeper *keeper);
