/* Prepares the pages that a restored guest is expected to write. Set-up only. */
#pragma once

#include "base/prefault.h"
#include "vmm/machine.h"

struct prefault_list {
    size_t count;
    struct prefault_run
        runs[PREFAULT_RUNS_MAX + 1]; /* One more, to tell a list that is too long. */
};

int snapshot_open_prefault(const char *path, struct error *err);

/* Reads the list, and copies its huge pages. Call it before the guest's memory is first written. */
int snapshot_prefault_early(const struct machine *machine, int fd, struct prefault_list *list,
                            struct error *err);
/* The rest, once the vCPUs are restored. */
void snapshot_prefault(const struct machine *machine, const struct prefault_list *list);
