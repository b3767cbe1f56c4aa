#include "host/keeper/written.h"

#include "base/io.h"
#include "base/pagemap.h"
#include "base/prefault.h"
#include "base/snapshot_file.h"
#include "host/common/file_helpers.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LISTS_DIRECTORY ".written"
#define LISTS_MAX       256
#define DRAFT_NAME      "written"
#define PROC_PATH_BYTES 32

/*
 * The most that a list can cost a clone which goes on to do something else. It counts pages, not
 * bytes, since a guest's writes are scattered: larger pages hardly make them fewer. Pages
 * that are only read are not listed: the host maps their neighbours too, so most would be in vain.
 */
#define LISTED_PAGES_MAX 1024
_Static_assert(LISTED_PAGES_MAX <= PREFAULT_RUNS_MAX, "each page may be a run");
/* From so many written pages on, copying all of their huge page is quicker than copying each. */
#define DENSE_PAGES 128

#define HUGE_PAGE_BYTES (2 * MIB)

struct page_list {
    size_t pages;
    size_t count;
    struct prefault_run runs[LISTED_PAGES_MAX];
};

void written_init(struct written *written)
{
    written->list_fd = written->memory_fd = -1;
}

void written_close(struct written *written)
{
    close_fd(&written->list_fd);
    close_fd(&written->memory_fd);
}

void written_open(struct written *written, int registry_fd, int snapshot_fd)
{
    struct stat info;

    written->registry_fd = registry_fd;
    if (fstatat(snapshot_fd, SNAPSHOT_MEMORY_NAME, &info, 0) < 0)
        return;
    written->inode = info.st_ino;
    snprintf(written->name, sizeof(written->name), LISTS_DIRECTORY "/%jx-%jx-%jx.%lx",
             (uintmax_t)info.st_dev, (uintmax_t)info.st_ino, (uintmax_t)info.st_mtim.tv_sec,
             info.st_mtim.tv_nsec);

    struct error ignored;
    written->list_fd =
        openat(written->registry_fd, written->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (written->list_fd < 0)
        written->memory_fd = open_regular(snapshot_fd, SNAPSHOT_MEMORY_NAME, &ignored);
}

/* The address of the guest's memory in the monitor, from a mapping of the snapshot; or 0. */
static uint64_t find_guest_memory(const struct written *written)
{
    char path[PROC_PATH_BYTES], *rest;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    uint64_t address = 0;

    snprintf(path, sizeof(path), "/proc/%d/maps", written->monitor_pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return 0;
    /* START-END MODE OFFSET DEVICE INODE PATH */
    while (!address && getline(&line, &capacity, maps) > 0) {
        uint64_t offset = strtoull(strchr(line, ' ') + strlen(" rw-p"), &rest, 16);

        if (strtoull(strchr(rest + 1, ' '), NULL, 10) == written->inode)
            address = strtoull(line, NULL, 16) - offset;
    }
    fclose(maps);
    return address;
}

/* `pages` is how many of the run's were written. */
static bool add_run(struct page_list *list, uint64_t offset, uint64_t length, size_t pages)
{
    struct prefault_run *run = &list->runs[list->count ? list->count - 1 : 0];

    if ((list->pages += pages) > LISTED_PAGES_MAX)
        return false;
    if (list->count == 0 || run->offset + run->length != offset) {
        run = &list->runs[list->count++];
        *run = (struct prefault_run){offset};
    }
    run->length += length;
    return true;
}

static bool host_has_huge_pages(void)
{
    AUTO_CLOSE int fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC);
    char setting[64] = "";

    return read(fd, setting, sizeof(setting) - 1) > 0 && !strstr(setting, "[never]");
}

static bool is_private(uint64_t entry)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_FILE)) == PAGEMAP_PRESENT;
}

static bool add_batch(struct page_list *list, const uint64_t *entries, size_t count,
                      uint64_t offset)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    size_t pages = 0;

    for (size_t i = 0; i < count; i++)
        pages += is_private(entries[i]);
    if (pages >= DENSE_PAGES && count * page_bytes == HUGE_PAGE_BYTES && host_has_huge_pages())
        return add_run(list, offset, HUGE_PAGE_BYTES, pages);
    for (size_t i = 0; i < count; i++) {
        if (is_private(entries[i]) && !add_run(list, offset + i * page_bytes, page_bytes, 1))
            return false;
    }
    return true;
}

/* Returns whether the list is whole. It passes over the file's large holes, to stay quick. */
static bool list_private_pages(const struct written *written, struct page_list *list)
{
    uint64_t page_bytes = (uint64_t)getpagesize(), address = find_guest_memory(written);
    uint64_t entries[PAGEMAP_BATCH];
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%d/pagemap", written->monitor_pid);
    AUTO_CLOSE int fd = address ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    for (uint64_t offset = 0; offset < written->memory_bytes;) {
        off_t data = lseek(written->memory_fd, (off_t)offset, SEEK_DATA);

        if (data < 0)
            break;
        offset = align_down((uint64_t)data, PAGEMAP_BATCH * page_bytes);
        if (!pagemap_read(fd, address + offset, entries))
            return false;

        size_t count = min_u64(PAGEMAP_BATCH, (written->memory_bytes - offset) / page_bytes);
        if (!add_batch(list, entries, count, offset))
            return false;
        offset += PAGEMAP_BATCH * page_bytes;
    }
    return true;
}

/* Nothing says when a snapshot is gone. So once there are too many lists, all are made anew. */
static void make_room(int registry_fd)
{
    AUTO_CLOSE int fd = open_directory(registry_fd, LISTS_DIRECTORY);
    DIR *listing = fd < 0 ? NULL : list_directory(fd);
    size_t count = 0;

    if (listing) {
        while (next_entry(listing))
            count++;
        closedir(listing);
    }
    if (count >= LISTS_MAX)
        remove_tree(registry_fd, LISTS_DIRECTORY);
    mkdirat(registry_fd, LISTS_DIRECTORY, 0700);
}

static void publish(const struct written *written, const struct page_list *list)
{
    AUTO_CLOSE int fd = open(DRAFT_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd >= 0 && write_full(fd, list->runs, list->count * sizeof(*list->runs)) == 0)
        renameat(AT_FDCWD, DRAFT_NAME, written->registry_fd, written->name);
}

void written_note_start(struct written *written, pid_t monitor_pid, uint64_t memory_bytes)
{
    written->monitor_pid = monitor_pid;
    written->memory_bytes = memory_bytes;
    close_fd(&written->list_fd);
    if (written->memory_fd < 0)
        return;

    struct page_list list = {0};
    list_private_pages(written, &list);
    make_room(written->registry_fd);
    publish(written, &list);
}

void written_note_command(struct written *written)
{
    if (written->memory_fd < 0)
        return;

    struct page_list list = {0};
    if (list_private_pages(written, &list))
        publish(written, &list);
    close_fd(&written->memory_fd);
}
