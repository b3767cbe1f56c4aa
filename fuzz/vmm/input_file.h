/* The loaders take paths. */
#pragma once

#include "base/io.h"

#include <stdio.h>
#include <sys/mman.h>

/* Returns the descriptor of a file in memory, which `path` then names. */
static inline int file_with(const void *bytes, size_t length, char path[static 32])
{
    int fd = memfd_create("image", MFD_CLOEXEC);

    write_full(fd, bytes, length);
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return fd;
}
