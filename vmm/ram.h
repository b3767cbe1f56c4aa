/* Maps the guest's RAM, backed on demand. Set-up only. */
#pragma once

#include "base/guest_memory.h"
#include "vmm/config/config.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* RAM starts as zeros, under a private view of the data in `snapshot_fd` unless that is -1. */
int ram_create(struct guest_memory *memory, const struct config *config, int snapshot_fd,
               struct error *err);
/*
 * Gives each whole huge page in that range of a private view its own copy, on a huge page. Call it
 * before anything is written there. It fails only if the memory is then lost.
 */
int ram_copy_huge_pages(const struct guest_memory *memory, int snapshot_fd, uint64_t offset,
                        uint64_t length, struct error *err);
void ram_destroy(struct guest_memory *memory);

/* The size of a bitmap with a bit for each page of `size_bytes`, in 64-bit words. */
static inline uint64_t ram_bitmap_words(const struct guest_memory *memory, uint64_t size_bytes)
{
    return align_up(size_bytes >> memory->page_shift, 64) / 64;
}
