#include "vmm/snapshot/memory.h"

#include "base/io.h"
#include "base/pagemap.h"
#include "base/sparse.h"

#include <string.h>

#define WITNESS_SEARCH_BYTES (64 * MIB)
/* Before each page that it copies to tmpfs, Linux 6.12 probes up to 2 MiB of what is left. */
#define RUN_MAX_BYTES (128 * KIB)

/* Gathers neighbouring pages into one write. */
struct memory_writer {
    const struct guest_memory *memory;
    int fd;
    uint64_t start, end;
    uint64_t written_bytes;
};

static int flush_run(struct memory_writer *writer)
{
    uint64_t length = writer->end - writer->start;

    writer->written_bytes += length;
    return pwrite_full(writer->fd, writer->memory->host + writer->start, length, writer->start);
}

static int add_page(struct memory_writer *writer, uint64_t offset)
{
    if (offset != writer->end || writer->end - writer->start >= RUN_MAX_BYTES) {
        if (flush_run(writer) < 0)
            return -1;
        writer->start = offset;
    }
    writer->end = offset + BIT(writer->memory->page_shift);
    return 0;
}

/* All the pages of the aligned unit that holds `offset`. */
static int add_unit(struct memory_writer *writer, uint64_t offset, uint64_t unit_bytes)
{
    uint64_t end = min_u64(align_up(offset + 1, unit_bytes), writer->memory->size_bytes);

    for (offset = align_down(offset, unit_bytes); offset < end; offset = writer->end) {
        if (add_page(writer, offset) < 0)
            return -1;
    }
    return 0;
}

static bool has_page(const uint64_t *bitmap, uint64_t page)
{
    return bitmap[page / 64] & BIT(page % 64);
}

static bool is_dirty(const struct guest_memory *memory, uint64_t offset)
{
    return has_page((const uint64_t *)memory->dirty, offset >> memory->page_shift);
}

/* Follows the mapped file's runs of data, for offsets that only grow. */
struct extents {
    int fd;
    uint64_t start, end;
};

static bool file_has_data(struct extents *extents, uint64_t offset, uint64_t length)
{
    while (extents->fd >= 0 && offset >= extents->end) {
        int found = snapshot_next_extent(extents->fd, &extents->start, &extents->end);

        if (found <= 0)
            *extents = (struct extents){-1, found < 0 ? 0 : UINT64_MAX};
    }
    return offset + length > extents->start;
}

/* Most of a large guest's memory was never touched. */
static bool any_is_there(const uint64_t entries[PAGEMAP_BATCH])
{
    uint64_t all = 0;

    for (size_t i = 0; i < PAGEMAP_BATCH; i++)
        all |= entries[i];
    return all & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED);
}

/* A page that was given back shows the mapped file again, until the guest writes to it. */
void memory_mark_used(const struct guest_memory *memory, struct memory_hints hints)
{
    struct extents extents = {hints.mapped_fd, hints.mapped_fd < 0 ? UINT64_MAX : 0};
    uint64_t page_bytes = BIT(memory->page_shift), count = memory->size_bytes / page_bytes;
    uint64_t entries[PAGEMAP_BATCH];

    memset(hints.used, 0, align_up(count, 64) / 8);
    for (uint64_t first = 0; first < count; first += PAGEMAP_BATCH) {
        if (!pagemap_read(hints.pagemap_fd, (uintptr_t)memory->host + first * page_bytes, entries))
            memset(entries, 0xff, sizeof(entries));
        if (!any_is_there(entries) &&
            !file_has_data(&extents, first * page_bytes, PAGEMAP_BATCH * page_bytes))
            continue;
        for (uint64_t page = first; page < min_u64(first + PAGEMAP_BATCH, count); page++) {
            uint64_t entry = entries[page - first];
            bool is_private = entry & PAGEMAP_SWAPPED ||
                              (entry & (PAGEMAP_PRESENT | PAGEMAP_FILE)) == PAGEMAP_PRESENT;

            if (is_private || (file_has_data(&extents, page * page_bytes, page_bytes) &&
                               !has_page(hints.discarded, page)))
                hints.used[page / 64] |= BIT(page % 64);
        }
    }
}

int memory_write_full(const struct guest_memory *memory, struct memory_hints hints,
                      uint64_t unit_bytes, int fd)
{
    struct memory_writer writer = {memory, fd};
    uint64_t page_bytes = BIT(memory->page_shift);

    memory_mark_used(memory, hints);
    for (uint64_t page = 0, offset = 0; offset < memory->size_bytes; page++, offset += page_bytes) {
        if (has_page(hints.used, page) && offset >= writer.end &&
            !is_all_zeros(memory->host + offset, page_bytes) &&
            add_unit(&writer, offset, unit_bytes) < 0)
            return -1;
    }
    return flush_run(&writer);
}

int memory_write_dirty(const struct guest_memory *memory, int fd, uint64_t *written_bytes)
{
    struct memory_writer writer = {memory, fd};

    for (uint64_t offset = 0; offset < memory->size_bytes; offset += BIT(memory->page_shift))
        if (is_dirty(memory, offset) && add_page(&writer, offset) < 0)
            return -1;

    int result = flush_run(&writer);
    *written_bytes = writer.written_bytes;
    return result;
}

struct snapshot_witness memory_witness(const struct guest_memory *memory, uint64_t offset)
{
    offset = align_down(offset, SNAPSHOT_WITNESS_BYTES);
    return (struct snapshot_witness){offset,
                                     snapshot_crc(memory->host + offset, SNAPSHOT_WITNESS_BYTES)};
}

struct snapshot_witness memory_clean_witness(const struct guest_memory *memory,
                                             struct memory_hints hints)
{
    uint64_t end = min_u64(memory->size_bytes, WITNESS_SEARCH_BYTES);

    for (uint64_t offset = 0; offset < end; offset += SNAPSHOT_WITNESS_BYTES)
        if (!is_dirty(memory, offset) && !has_page(hints.discarded, offset >> memory->page_shift) &&
            !is_all_zeros(memory->host + offset, SNAPSHOT_WITNESS_BYTES))
            return memory_witness(memory, offset);
    return (struct snapshot_witness){SNAPSHOT_NO_WITNESS};
}
