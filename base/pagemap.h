/* /proc/PID/pagemap, of Linux's Documentation/admin-guide/mm/pagemap.rst. Any thread. */
#pragma once

#include "base/io.h"

#define PAGEMAP_PRESENT BIT(63)
#define PAGEMAP_SWAPPED BIT(62)
#define PAGEMAP_FILE    BIT(61)
#define PAGEMAP_BATCH   512

/* Reads the entries of the pages from `address` on. Returns whether it got them all. */
static inline bool pagemap_read(int fd, uint64_t address, uint64_t entries[PAGEMAP_BATCH])
{
    uint64_t offset = address / (uint64_t)getpagesize() * sizeof(*entries);
    size_t length = PAGEMAP_BATCH * sizeof(*entries);

    return pread_full(fd, entries, length, offset) == (ssize_t)length;
}
