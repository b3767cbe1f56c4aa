/* The comments that start with @ are for the proofs; proofs/ has what they name. */
#include "base/guest_memory.h"

#include <assert.h>

void *guest_memory_at(const struct guest_memory *memory, gpa_t address, uint64_t length)
{
    /*@ REGIONS_LOOP */
    for (unsigned i = 0; i < memory->region_count; i++) {
        const struct guest_region *region = &memory->regions[i];

        if (address.value < region->base.value)
            continue;
        uint64_t offset = address.value - region->base.value;
        if (range_fits(offset, length, region->size_bytes))
            return memory->host + region->host_offset + offset;
    }
    return NULL;
}

void guest_memory_mark_dirty(const struct guest_memory *memory, const void *host, size_t length)
{
    if (!memory->dirty || length == 0)
        return;

    uint64_t offset = (const uint8_t *)host - memory->host;
    assert(range_fits(offset, length, memory->size_bytes));
    uint64_t last = (offset + length - 1) >> memory->page_shift;
    /*@ PAGES_LOOP */
    for (uint64_t page = offset >> memory->page_shift; page <= last; page++)
        atomic_fetch_or_explicit(&memory->dirty[page / 64], BIT(page % 64), memory_order_relaxed);
}
