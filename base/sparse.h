/* Bytes that are mostly zeros. */
#pragma once

#include "base/util.h"

#include <string.h>
#include <sys/mman.h>

/*
 * For set-up code: zeroed memory that costs only the small pages that get written, or NULL. Free it
 * by munmap().
 */
static inline void *sparse_alloc(size_t size_bytes)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size_bytes, MADV_NOHUGEPAGE); /* Fails only where there are no huge pages. */
    return memory;
}

static inline bool is_all_zeros(const void *start, size_t length)
{
    const uint8_t *bytes = start;

    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}
