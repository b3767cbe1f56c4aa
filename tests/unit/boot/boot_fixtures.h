/* Files for a loader to read, and the tools that read what it wrote. */
#pragma once

#include "tests/unit/unit.h"

/* Returns `path`. */
const char *put(const char *path, const void *bytes, size_t length);
/* Of a shell command that must succeed. The next call overwrites it. */
const char *output_of(const char *command);

/* Zeroed memory for a guest, which may be more than this machine has. */
uint8_t *map_ram(size_t size_bytes);
