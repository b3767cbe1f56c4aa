/* The file of thimble-vmm's --prefault is a list of these, as docs/snapshots.md describes. */
#pragma once

#include "base/util.h"

#define PREFAULT_RUNS_MAX 1024

/* Whole pages of a snapshot's memory file. */
struct prefault_run {
    uint64_t offset, length;
};
