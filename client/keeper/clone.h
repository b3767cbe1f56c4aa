/* Takes a new guest's machine and disks from the untrusted snapshot in --from. */
#pragma once

#include "client/keeper/keeper.h"

/*
 * Fills the CPUs, memory, disks and link, and adds the saved settings to the CONTROL_DEFAULTS being
 * built. Returns a descriptor of the snapshot's directory.
 */
int clone_prepare(struct keeper *keeper, struct wire_buffer *defaults, struct error *err);

/* Once the monitor has opened its files: fails if they may be of another snapshot than the disks.
 */
int clone_check_unchanged(const struct keeper *keeper, int directory_fd, struct error *err);
