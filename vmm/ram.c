#include "vmm/ram.h"

#include "base/io.h"
#include "base/snapshot_file.h"
#include "boot/boot_machine.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ON_DEMAND  (MAP_PRIVATE | MAP_NORESERVE)
/* Each splits the anonymous mapping too, and vm.max_map_count is 65,530 on most hosts. */
#define FILE_MAPPINGS_MAX 16384

/* Without MAP_NORESERVE the pages are reserved now, so that no access can fail later. */
static int map_huge_pages(struct guest_memory *memory, struct error *err)
{
    void *host = mmap(NULL, memory->size_bytes, READ_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_2MB, -1, 0);

    if (host == MAP_FAILED)
        return error_config(err,
                            "the guest needs %" PRIu64 " free huge pages of 2 MiB: %m; raise "
                            "vm.nr_hugepages by that many with sysctl, or do without huge pages",
                            memory->size_bytes / HUGE_PAGE_BYTES);
    memory->host = host;
    return 0;
}

/* As snapshot_next_extent(), in whole huge pages. tmpfs would visit each page to find a hole. */
static int next_huge_extent(int fd, uint64_t *start, uint64_t *end)
{
    off_t data = lseek(fd, (off_t)*end, SEEK_DATA);

    if (data < 0)
        return errno == ENXIO ? 0 : -1;
    *start = *end = align_down((uint64_t)data, HUGE_PAGE_BYTES);
    while (data >= 0 && (uint64_t)data < *end + HUGE_PAGE_BYTES) {
        *end += HUGE_PAGE_BYTES;
        data = lseek(fd, (off_t)*end, SEEK_DATA);
    }
    return data >= 0 || errno == ENXIO ? 1 : -1;
}

/* Of a file on tmpfs: whether each huge page is all data or all hole. */
static bool has_only_huge_holes(int fd)
{
    uint64_t start = 0, end = 0, data_bytes = 0;
    struct stat info;

    if (fstat(fd, &info) < 0)
        return false;
    while (next_huge_extent(fd, &start, &end) > 0)
        data_bytes += min_u64(end, (uint64_t)info.st_size) - start;
    return data_bytes <= (uint64_t)info.st_blocks * S_BLKSIZE;
}

/*
 * Lays the snapshot's data over anonymous memory, so that its holes get huge pages. On tmpfs a
 * fault would fill a hole, so none is mapped; elsewhere those that are too small for a huge page
 * are.
 */
static int map_snapshot(const struct guest_memory *memory, int fd)
{
    struct statfs system;
    bool fills_holes = fstatfs(fd, &system) < 0 || system.f_type == TMPFS_MAGIC;
    bool is_coarse = fills_holes && has_only_huge_holes(fd);
    uint64_t unit_bytes = fills_holes ? BIT(memory->page_shift) : HUGE_PAGE_BYTES;
    uint64_t start = 0, end = 0;

    for (unsigned count = 0;; count++) {
        int found = (is_coarse ? next_huge_extent : snapshot_next_extent)(fd, &start, &end);

        if (found <= 0 || start >= memory->size_bytes)
            return found < 0 ? -1 : 0;
        start = align_down(start, unit_bytes);
        end = min_u64(align_up(end, unit_bytes), memory->size_bytes);
        if (count < FILE_MAPPINGS_MAX
                ? mmap(memory->host + start, end - start, READ_WRITE, ON_DEMAND | MAP_FIXED, fd,
                       (off_t)start) == MAP_FAILED
                : pread_full(fd, memory->host + start, end - start, start) < 0)
            return -1;
        if (end == memory->size_bytes)
            return 0;
    }
}

/* Aligned, so that transparent huge pages of the host line up with the guest's. */
static int map_on_demand(struct guest_memory *memory, int snapshot_fd, struct error *err)
{
    int flags = ON_DEMAND | MAP_ANONYMOUS;
    uint8_t *room = mmap(NULL, memory->size_bytes + HUGE_PAGE_BYTES, PROT_NONE, flags, -1, 0);

    if (room == MAP_FAILED)
        return error_host(err, "cannot reserve %" PRIu64 " MiB for the guest: %m; give it less",
                          memory->size_bytes / MIB);

    /* What is left of the room stays as guard pages, of which one at least follows RAM. */
    memory->host = room + (align_up((uintptr_t)room, HUGE_PAGE_BYTES) - (uintptr_t)room);
    if (mmap(memory->host, memory->size_bytes, READ_WRITE, flags | MAP_FIXED, -1, 0) == MAP_FAILED)
        return error_host(err, "cannot map %" PRIu64 " MiB for the guest: %m; give it less",
                          memory->size_bytes / MIB);
    madvise(memory->host, memory->size_bytes, MADV_HUGEPAGE);
    if (snapshot_fd >= 0 && map_snapshot(memory, snapshot_fd) < 0)
        return error_host(err, "cannot map the snapshot's memory: %m; keep it on a local disk");
    return 0;
}

int ram_create(struct guest_memory *memory, const struct config *config, int snapshot_fd,
               struct error *err)
{
    memory->size_bytes = config->memory_bytes;
    memory->page_shift = (unsigned)__builtin_ctz((unsigned)getpagesize());
    boot_place_memory(memory);
    if ((config->huge_pages ? map_huge_pages(memory, err)
                            : map_on_demand(memory, snapshot_fd, err)) < 0)
        return -1;
    madvise(memory->host, memory->size_bytes, MADV_DONTDUMP);

    if (!config->track_dirty_pages)
        return 0;
    memory->dirty = calloc(ram_bitmap_words(memory, memory->size_bytes), sizeof(*memory->dirty));
    return memory->dirty ? 0 : error_host(err, "out of memory");
}

int ram_copy_huge_pages(const struct guest_memory *memory, int snapshot_fd, uint64_t offset,
                        uint64_t length, struct error *err)
{
    uint64_t start = align_up(offset, HUGE_PAGE_BYTES);
    uint64_t end = align_down(offset + length, HUGE_PAGE_BYTES);
    uint8_t *host = memory->host + start;

    if (start >= end)
        return 0;
    if (mmap(host, end - start, READ_WRITE, ON_DEMAND | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        return error_host(err, "cannot map the guest's memory: %m");
    madvise(host, end - start, MADV_HUGEPAGE);
    madvise(host, end - start, MADV_DONTDUMP);
    if (pread_full(snapshot_fd, host, end - start, start) != (ssize_t)(end - start))
        return error_host(err, "cannot read the snapshot's memory: %m");
    return 0;
}

void ram_destroy(struct guest_memory *memory)
{
    if (memory->host)
        munmap(memory->host, memory->size_bytes);
    free(memory->dirty);
}
