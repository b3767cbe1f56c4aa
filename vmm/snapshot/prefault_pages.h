/* Gives a restored guest its own copy of pages that it is expected to write. Set-up only. */
#pragma once

#include "vmm/machine.h"

/* Returns the list's descriptor, and reads nothing. */
int snapshot_open_prefault(const char *path, struct error *err);

/* The list is a hint: one that does not fit the memory is ignored, with a warning. */
void snapshot_prefault(const struct machine *machine, int fd);
