#include "host/keeper/huge_pages.h"

#include "base/snapshot_file.h"

#include <linux/mman.h>
#include <sys/mman.h>

/* What one page of page-table entries maps. */
static uint64_t huge_page_bytes(void)
{
    return (uint64_t)getpagesize() / sizeof(uint64_t) * (uint64_t)getpagesize();
}

static void collapse_runs(int fd, uint8_t *mapped, uint64_t size_bytes)
{
    uint64_t start = 0, end = 0;

    while (end < size_bytes && snapshot_next_extent(fd, &start, &end) > 0) {
        uint64_t first = align_down(start, huge_page_bytes());

        end = min_u64(align_up(end, huge_page_bytes()), size_bytes);
        uint64_t last = align_down(end, huge_page_bytes());

        /* EINVAL is for the whole file. Any other failure is for want of a free huge page. */
        if (first < last && madvise(mapped + first, last - first, MADV_COLLAPSE) < 0 &&
            errno == EINVAL)
            return;
    }
}

void huge_pages_gather(int fd, uint64_t size_bytes)
{
    uint64_t room_bytes = size_bytes + huge_page_bytes();
    uint8_t *room = mmap(NULL, room_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (room == MAP_FAILED)
        return;

    uint8_t *mapped = room + -(uintptr_t)room % huge_page_bytes();
    if (mmap(mapped, size_bytes, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED)
        collapse_runs(fd, mapped, size_bytes);
    munmap(room, room_bytes);
}
