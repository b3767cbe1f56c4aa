#include "vmm/snapshot/memory.h"

#include "base/io.h"
#include "base/pagemap.h"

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

static bool is_zeros(const uint8_t *bytes, size_t length)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static bool is_dirty(const struct guest_memory *memory, uint64_t offset)
{
    uint64_t page = offset >> memory->page_shift;

    return memory->dirty[page / 64] & BIT(page % 64);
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

int memory_write_full(const struct guest_memory *memory, struct memory_hints hints,
                      uint64_t unit_bytes, int fd)
{
    struct memory_writer writer = {memory, fd};
    struct extents extents = {hints.mapped_fd, hints.mapped_fd < 0 ? UINT64_MAX : 0};
    uint64_t page_bytes = BIT(memory->page_shift);
    uint64_t entries[PAGEMAP_BATCH];

    for (uint64_t page = 0, offset = 0; offset < memory->size_bytes; page++, offset += page_bytes) {
        if (page % PAGEMAP_BATCH == 0 &&
            !pagemap_read(hints.pagemap_fd, (uintptr_t)memory->host + offset, entries))
            memset(entries, 0xff, sizeof(entries));

        bool touched = entries[page % PAGEMAP_BATCH] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) ||
                       file_has_data(&extents, offset, page_bytes);
        if (touched && offset >= writer.end && !is_zeros(memory->host + offset, page_bytes) &&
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

struct snapshot_witness memory_clean_witness(const struct guest_memory *memory)
{
    uint64_t end = min_u64(memory->size_bytes, WITNESS_SEARCH_BYTES);

    for (uint64_t offset = 0; offset < end; offset += SNAPSHOT_WITNESS_BYTES)
        if (!is_dirty(memory, offset) && !is_zeros(memory->host + offset, SNAPSHOT_WITNESS_BYTES))
            return memory_witness(memory, offset);
    return (struct snapshot_witness){SNAPSHOT_NO_WITNESS};
}
