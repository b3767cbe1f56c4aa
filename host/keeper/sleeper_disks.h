/* How a sleeping guest's disks are found again by a new keeper; see host/common/sleeper_files.h. */
#pragma once

#include "host/keeper/disks.h"

/* For a job: adds each disk's fields to the mark, after linking or copying it if need be. */
int sleeper_disks_save(const struct disks *disks, struct wire_buffer *mark, struct error *err);

/* Opens and locks all of them, or none. It refuses one that has been written to since. */
int sleeper_disks_open(struct disks *disks, const struct frame *mark, struct error *err);
