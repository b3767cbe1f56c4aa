/* Gives a restored guest its own copy of pages that it is expected to write. Set-up only. */
#pragma once

#include "vmm/machine.h"

/* The list is a hint: one that does not fit the memory is ignored, with a warning. */
int snapshot_prefault(const struct machine *machine, const char *path, struct error *err);
