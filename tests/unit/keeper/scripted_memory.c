#include "tests/unit/keeper/scripted_memory.h"

#include "base/io.h"
#include "base/sparse.h"

#include <fcntl.h>
#include <string.h>

#define PAGE_BYTES ((uint64_t)getpagesize())
#define DRIVES_MAX 24
/* The work keeps to so much of a disk, after the block in which a shutdown leaves the counter. */
#define DISK_BYTES (2 * MIB)
/* One step in so many writes zeros, and to a whole block of the stream's. */
#define ZEROS_EVERY 50
#define ZEROS_BYTES (64 * KIB)

struct stroke {
    uint64_t offset, length;
    uint8_t value;
};

static uint64_t page_count(const struct scripted_memory *memory)
{
    return memory->size_bytes / PAGE_BYTES;
}

static struct stroke stroke_of(uint64_t step, uint64_t size_bytes)
{
    uint64_t length = step % ZEROS_EVERY ? PAGE_BYTES : ZEROS_BYTES;
    uint64_t place = (step * UINT64_C(0x9e3779b97f4a7c15)) >> 32;

    return (struct stroke){place % (size_bytes / length) * length, length,
                           step % ZEROS_EVERY ? step % 251 + 1 : 0};
}

void scripted_memory_open(struct scripted_memory *memory)
{
    memory->bytes = sparse_alloc(memory->size_bytes);
    memory->used = calloc(2 * page_count(memory) + 1, sizeof(bool));
    memory->dirty = memory->used + page_count(memory);
}

static void fill(struct scripted_memory *memory, struct stroke stroke)
{
    memset(memory->bytes + stroke.offset, stroke.value, stroke.length);
    memset(memory->used + stroke.offset / PAGE_BYTES, true, stroke.length / PAGE_BYTES);
    memset(memory->dirty + stroke.offset / PAGE_BYTES, true, stroke.length / PAGE_BYTES);
}

void scripted_memory_work(struct scripted_memory *memory, uint64_t steps)
{
    static uint8_t block[ZEROS_BYTES];

    /* A scratch disk comes with a file system. */
    if (memory->memory_steps == 0)
        fallocate(memory->disk_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, ZEROS_BYTES,
                  DISK_BYTES);
    for (uint64_t i = 0; i < steps * (100 - memory->slow_percent) / 100; i++)
        fill(memory, stroke_of(++memory->memory_steps, memory->size_bytes / 2));
    for (int i = 0; steps > 0 && i < 4 && memory->disk_fd >= 0 && !memory->holds_disks; i++) {
        struct stroke stroke = stroke_of(++memory->disk_steps, DISK_BYTES);

        memset(block, stroke.value, stroke.length);
        pwrite_full(memory->disk_fd, block, stroke.length, ZEROS_BYTES + stroke.offset);
    }
}

void scripted_memory_bloat(struct scripted_memory *memory)
{
    fill(memory, (struct stroke){memory->size_bytes / 2, memory->size_bytes / 2, 1});
}

static bool is_result_of(uint64_t steps, const uint8_t *bytes, uint64_t size_bytes)
{
    AUTO_FREE uint8_t *expected = calloc(size_bytes, 1);

    for (uint64_t step = 1; step <= steps; step++) {
        struct stroke stroke = stroke_of(step, size_bytes);

        memset(expected + stroke.offset, stroke.value, stroke.length);
    }
    return memcmp(bytes, expected, size_bytes) == 0;
}

bool scripted_memory_is_right(const struct scripted_memory *memory)
{
    static uint8_t disk[DISK_BYTES];

    pread_full(memory->disk_fd, disk, sizeof(disk), ZEROS_BYTES);
    return is_result_of(memory->memory_steps, memory->bytes, memory->size_bytes / 2) &&
           (memory->disk_steps == 0 || is_result_of(memory->disk_steps, disk, sizeof(disk)));
}

bool scripted_memory_save(const struct scripted_memory *memory, int fd)
{
    for (uint64_t offset = 0; offset < page_count(memory) * PAGE_BYTES; offset += PAGE_BYTES) {
        if (memory->used[offset / PAGE_BYTES] &&
            pwrite_full(fd, memory->bytes + offset, PAGE_BYTES, offset) < 0)
            return false;
    }
    return ftruncate(fd, (off_t)memory->size_bytes) == 0;
}

void scripted_memory_load(struct scripted_memory *memory, int fd)
{
    for (off_t offset = 0; (offset = lseek(fd, offset, SEEK_DATA)) >= 0;
         offset += (off_t)PAGE_BYTES)
        memory->used[(uint64_t)offset / PAGE_BYTES] =
            pread_full(fd, memory->bytes + offset, PAGE_BYTES, (uint64_t)offset) > 0;
}

static bool list_pages(struct scripted_memory *memory, const char *request, int fd)
{
    size_t count = align_up(page_count(memory), 64) / 64;
    AUTO_FREE uint64_t *words = calloc(count + DRIVES_MAX, sizeof(*words));
    bool lists_dirty = strstr(request, "ListDirty") != NULL;

    for (uint64_t page = 0; page < page_count(memory); page++)
        words[page / 64] |= (lists_dirty ? memory->dirty : memory->used)[page] * BIT(page % 64);
    for (size_t i = 0; i < DRIVES_MAX; i++)
        words[count + i] = memory->disk_steps;
    if (lists_dirty) {
        memset(memory->dirty, false, page_count(memory));
        memory->holds_disks = strstr(request, "\"hold_disks\":true") != NULL;
        memory->slow_percent = (unsigned)strtoul(strrchr(request, ':') + 1, NULL, 10);
    }
    return (memory->tracks || !lists_dirty) &&
           write_full(fd, words, (count + DRIVES_MAX) * sizeof(*words)) == 0;
}

static bool serve_range(struct scripted_memory *memory, const char *request, uint64_t offset,
                        uint64_t length, int fd)
{
    if (!range_fits(offset, length, memory->size_bytes))
        return false;
    if (strstr(request, "Copy"))
        return write_full(fd, memory->bytes + offset, length) == 0;
    if (strstr(request, "Mirror"))
        return pwrite_full(fd, memory->bytes + offset, length, offset) == 0;
    memset(memory->used + offset / PAGE_BYTES, false, length / PAGE_BYTES);
    return madvise(memory->bytes + offset, length, MADV_DONTNEED) == 0;
}

bool scripted_memory_serve(struct scripted_memory *memory, const char *request, int fd)
{
    char *rest = strchr(request, '[');

    if (strstr(request, "List"))
        return list_pages(memory, request, fd);
    while (rest[0] != ']' && rest[1] != ']') {
        uint64_t offset = strtoull(rest + 1, &rest, 10), length = strtoull(rest + 1, &rest, 10);

        if (!serve_range(memory, request, offset, length, fd))
            return false;
    }
    return true;
}
