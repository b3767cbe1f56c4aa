#include "host/keeper/monitor_memory.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/job_calls.h"

#include <fcntl.h>
#include <string.h>

#define LIST_NAME "pages"

static size_t word_count(const struct page_set *set)
{
    return align_up(set->memory_bytes / set->page_bytes, 64) / 64;
}

int page_set_open(struct page_set *set, uint64_t memory_bytes, struct error *err)
{
    *set = (struct page_set){NULL, memory_bytes, (uint64_t)getpagesize()};
    set->words = calloc(word_count(set), sizeof(*set->words));
    return set->words ? 0 : error_memory(err);
}

static uint64_t take_page(struct page_set *set)
{
    uint64_t word = set->next_page / 64;

    while (!set->words[word])
        word++;
    set->next_page = word * 64 + (uint64_t)__builtin_ctzll(set->words[word]);
    set->words[word] &= set->words[word] - 1;
    set->bytes -= set->page_bytes;
    return set->next_page * set->page_bytes;
}

void page_set_take(struct page_set *set, uint64_t unit_bytes, uint64_t max_bytes,
                   struct memory_ranges *ranges)
{
    uint64_t end = 0;

    ranges->count = ranges->bytes = 0;
    while (set->bytes > 0 && ranges->bytes < max_bytes && ranges->count < MEMORY_RANGES_MAX) {
        uint64_t offset = align_down(take_page(set), unit_bytes);
        uint64_t length = min_u64(unit_bytes, set->memory_bytes - offset);

        if (offset < end)
            continue;
        if (ranges->count == 0 || offset != end)
            ranges->items[ranges->count++] = (struct memory_range){offset};
        ranges->items[ranges->count - 1].length += length;
        ranges->bytes += length;
        end = offset + length;
    }
}

/* Takes over `request`. */
static int ask(json_t *request, struct error *err)
{
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);

    json_decref(request);
    if (!body)
        return error_memory(err);
    if (job_ask_monitor("PUT /memory", body, err) == 0)
        return 0;
    return strstr(err->message, strerror(ENOSPC)) ? blame_state_directory(err) : -1;
}

int memory_ask(const char *action, const char *path, const struct memory_ranges *ranges,
               struct error *err)
{
    json_t *numbers = json_array();

    for (size_t i = 0; ranges && i < ranges->count; i++) {
        if (json_array_append_new(numbers, json_integer((json_int_t)ranges->items[i].offset)) < 0 ||
            json_array_append_new(numbers, json_integer((json_int_t)ranges->items[i].length)) < 0) {
            json_decref(numbers);
            return error_memory(err);
        }
    }
    return ask(json_pack("{ss ss* so}", "action", action, "path", path, "ranges", numbers), err);
}

ssize_t memory_read_file(const char *path, void *bytes, size_t size, struct error *err)
{
    AUTO_CLOSE int directory_fd = open_directory(AT_FDCWD, MONITOR_DIRECTORY);
    AUTO_CLOSE int fd = open_regular(directory_fd, path, err);
    ssize_t length = fd < 0 ? -1 : read_full(fd, bytes, size);

    return length < 0 ? error_host(err, "cannot read what the guest's monitor wrote: %m") : length;
}

/* `disk_writes` may be NULL. */
static int add_list(struct page_set *set, uint64_t *disk_writes, struct error *err)
{
    size_t count = word_count(set), size = (count + DISKS_MAX) * sizeof(uint64_t);
    uint64_t spare_pages = count * 64 - set->memory_bytes / set->page_bytes;
    AUTO_FREE uint64_t *words = malloc(size);

    if (!words)
        return error_memory(err);
    if (memory_read_file(LIST_NAME, words, size, err) != (ssize_t)size)
        return error_host(err, "the guest's monitor did not list its pages");
    words[count - 1] &= UINT64_MAX >> spare_pages;
    for (size_t i = 0; i < count; i++) {
        uint64_t added = words[i] & ~set->words[i];

        set->bytes += added ? (uint64_t)__builtin_popcountll(added) * set->page_bytes : 0;
        set->words[i] |= added;
    }
    set->next_page = 0;
    if (disk_writes)
        memcpy(disk_writes, words + count, DISKS_MAX * sizeof(*words));
    return 0;
}

int memory_list_used(struct page_set *set, struct error *err)
{
    memset(set->words, 0, word_count(set) * sizeof(*set->words));
    set->bytes = 0;
    return memory_ask("ListUsed", LIST_NAME, NULL, err) < 0 ? -1 : add_list(set, NULL, err);
}

int memory_list_dirty(struct page_set *set, bool holds_disks, unsigned slow_percent,
                      uint64_t disk_writes[DISKS_MAX], struct error *err)
{
    json_t *request = json_pack("{ss ss sb si}", "action", "ListDirty", "path", LIST_NAME,
                                "hold_disks", holds_disks, "slow_percent", (int)slow_percent);

    return ask(request, err) < 0 ? -1 : add_list(set, disk_writes, err);
}
