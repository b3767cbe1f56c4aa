/* Reads what the host says of itself in /proc, /sys and /etc. Any thread. */
#pragma once

#include <stddef.h>

/* The rest of the first line of a file that begins with `prefix`, or "". */
void host_read_line(const char *path, const char *prefix, char *value, size_t size);
