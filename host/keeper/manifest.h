/*
 * manifest.json: what a snapshot holds beside the monitor's two files. What is read is untrusted,
 * and names no file: disk N is always disk-N.img.
 */
#pragma once

#include "host/keeper/disks.h"
#include "host/keeper/link_plan.h"

#define MANIFEST_NAME      "manifest.json"
#define MANIFEST_MAX_BYTES (64 * KIB)

struct manifest {
    bool diff;
    uint64_t cpus, memory_bytes;
    enum link_kind link;
    struct disks disks; /* Only the role, read_only and the size of each. */
};

/* Returns a text to be freed, or NULL if memory ran out. */
char *manifest_format(const struct manifest *manifest);
int manifest_parse(const char *text, size_t length, struct manifest *manifest, struct error *err);
