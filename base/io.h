/* Whole reads and writes on descriptors. Any thread. Each returns -1 and sets errno on failure. */
#pragma once

#include "base/util.h"

#include <sys/types.h>

/* These resume after signals and short transfers. A read is short only at the end of the file. */
ssize_t read_full(int fd, void *buffer, size_t length);
ssize_t pread_full(int fd, void *buffer, size_t length, uint64_t offset);
int write_full(int fd, const void *buffer, size_t length);
int pwrite_full(int fd, const void *buffer, size_t length, uint64_t offset);

/* Writes `text` to a file that exists, in one call, as /proc and /sys want it. */
int write_text_file(const char *path, const char *text);
