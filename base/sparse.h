/* Memory for large buffers of which little is ever used. For set-up code. */
#pragma once

#include "base/util.h"

#include <sys/mman.h>

/* Zeroed memory that costs only the small pages that get written, or NULL. Free it by munmap(). */
static inline void *sparse_alloc(size_t size_bytes)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size_bytes, MADV_NOHUGEPAGE); /* Fails only where there are no huge pages. */
    return memory;
}
