#include "host/keeper/huge_pages.h"

#include "base/util.h"

#include <linux/mman.h>
#include <sys/mman.h>

/* What one page of page-table entries maps. */
static uint64_t huge_page_bytes(void)
{
    return (uint64_t)getpagesize() / sizeof(uint64_t) * (uint64_t)getpagesize();
}

static void collapse_data(int fd, uint8_t *mapped, uint64_t size_bytes)
{
    for (off_t data = 0; (data = lseek(fd, data, SEEK_DATA)) >= 0;) {
        uint64_t start = align_down((uint64_t)data, huge_page_bytes());

        if (!range_fits(start, huge_page_bytes(), size_bytes))
            return;
        /* Linux takes a huge page that begins with a long hole for an empty one, and refuses it. */
        madvise(mapped + start, (size_t)getpagesize(), MADV_POPULATE_READ);
        /* EINVAL is for the whole file. Any other failure is for want of a free huge page. */
        if (madvise(mapped + start, huge_page_bytes(), MADV_COLLAPSE) < 0 && errno == EINVAL)
            return;
        data = (off_t)(start + huge_page_bytes());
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
        collapse_data(fd, mapped, size_bytes);
    munmap(room, room_bytes);
}
