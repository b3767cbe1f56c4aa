#include "host/common/record_files.h"

#include "host/common/file_helpers.h"
#include "host/common/values.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define RECORDS_DIRECTORY ".records"
/* This file has the time of the last pruning. No guest's name starts with a dot. */
#define PRUNED_NAME      ".pruned"
#define PRUNE_INTERVAL_S 60
#define LARGE_BYTES      (256 * KIB)
/* A link, so that it appears whole. It is made once the writer holds the lock. */
#define FORMAT_LINK "format"

const struct event_budget event_budgets[EVENT_KIND_COUNT] = {
    [EVENTS_LIFE] = {"life", 256 * KIB},
    [EVENTS_COMMANDS] = {"commands", 2 * MIB},
    [EVENTS_CONNECTIONS] = {"connections", 512 * KIB, 16 * MIB},
    [EVENTS_REFUSALS] = {"refusals", 256 * KIB},
    [EVENTS_SHARES] = {"shares", 4 * MIB, 64 * MIB},
    [EVENTS_OTHER] = {"other", 256 * KIB, MIB},
};

struct ended_record {
    char name[NAME_MAX + 1];
    uint64_t ended_ns, size_bytes;
};

struct record_file_name record_file_name(enum event_kind kind, uint64_t number)
{
    struct record_file_name name;

    snprintf(name.text, sizeof(name.text), "%s.%" PRIu64, event_budgets[kind].name, number);
    return name;
}

bool record_file_parse_name(const char *name, enum event_kind *kind, uint64_t *number)
{
    const char *dot = strchr(name, '.');

    *number = dot ? strtoull(dot + 1, NULL, 10) : 0;
    for (*kind = 0; *kind < EVENT_KIND_COUNT; ++*kind) {
        if (strcmp(name, record_file_name(*kind, *number).text) == 0)
            return true;
    }
    return false;
}

/* The state directory may be one that all users can write to, such as /tmp. */
static int open_own_records(int registry_fd)
{
    AUTO_CLOSE int fd = open_directory(registry_fd, RECORDS_DIRECTORY);
    struct stat info;

    return fd >= 0 && fstat(fd, &info) == 0 && info.st_uid == geteuid() ? take_fd(&fd) : -1;
}

int records_create(int registry_fd, const char *name)
{
    char aside[NAME_MAX + 1];

    mkdirat(registry_fd, RECORDS_DIRECTORY, 0700);
    AUTO_CLOSE int records_fd = open_own_records(registry_fd);
    if (records_fd < 0)
        return -1;

    /* Not removed, since somebody may still be reading it. No guest's name has this character. */
    snprintf(aside, sizeof(aside), "%s~%" PRIu64, name, clock_ns(CLOCK_REALTIME));
    if (renameat(records_fd, name, records_fd, aside) < 0 && errno != ENOENT)
        remove_tree(records_fd, name);

    AUTO_CLOSE int fd = mkdirat(records_fd, name, 0700) < 0 ? -1 : open_directory(records_fd, name);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || symlinkat(RECORD_FORMAT, fd, FORMAT_LINK) < 0)
        return -1;
    return take_fd(&fd);
}

int records_open(int registry_fd, const char *name, struct error *err)
{
    AUTO_CLOSE int records_fd = open_own_records(registry_fd);
    AUTO_CLOSE int fd = records_fd < 0 ? -1 : open_directory(records_fd, name);
    char format[16] = "";

    if (fd < 0 || readlinkat(fd, FORMAT_LINK, format, sizeof(format) - 1) < 0)
        return error_coded(err, THIMBLE_ERROR_NOT_FOUND,
                           "there is no record of a guest named %s; `thimble run` keeps one only "
                           "with --name",
                           name);
    if (strcmp(format, RECORD_FORMAT) != 0)
        return error_config(err, "the record of guest %s has format %s; use a later Thimble", name,
                            format);
    return take_fd(&fd);
}

int records_reopen(int registry_fd, const char *name)
{
    struct error ignored;
    AUTO_CLOSE int fd = records_open(registry_fd, name, &ignored);

    /* A reader that has seen the record without a writer still holds a shared lock. */
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return records_create(registry_fd, name);
    return take_fd(&fd);
}

bool records_has_writer(int record_fd)
{
    return flock(record_fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* Returns false for a record that is being made or written. */
static bool measure(int records_fd, const char *name, struct ended_record *record)
{
    AUTO_CLOSE int fd = open_directory(records_fd, name);
    struct stat info;

    if (fd < 0)
        return false;
    if (fstatat(fd, FORMAT_LINK, &info, AT_SYMLINK_NOFOLLOW) < 0
            ? is_recent(records_fd, name, PRUNE_INTERVAL_S)
            : records_has_writer(fd))
        return false;

    DIR *listing = list_directory(fd);
    if (!listing)
        return false;
    *record = (struct ended_record){0};
    snprintf(record->name, sizeof(record->name), "%s", name);
    for (const char *file; (file = next_entry(listing));) {
        if (fstatat(fd, file, &info, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(info.st_mode))
            continue;
        record->size_bytes += (uint64_t)info.st_size;
        record->ended_ns = max_u64(record->ended_ns, (uint64_t)info.st_mtim.tv_sec * NS_PER_S +
                                                         (uint64_t)info.st_mtim.tv_nsec);
    }
    closedir(listing);
    return true;
}

static int latest_first(const void *first, const void *second)
{
    const struct ended_record *a = first, *b = second;

    return (a->ended_ns < b->ended_ns) - (a->ended_ns > b->ended_ns);
}

/* Returns how many there are. The caller frees *records. */
static size_t list_ended(int records_fd, struct ended_record **records)
{
    DIR *listing = list_directory(records_fd);
    size_t count = 0, capacity = 0;

    if (!listing)
        return 0;
    for (const char *name; (name = next_entry(listing));) {
        if (count == capacity) {
            capacity = 2 * capacity + 1;
            struct ended_record *more = reallocarray(*records, capacity, sizeof(*more));
            if (!more)
                break;
            *records = more;
        }
        count += measure(records_fd, name, &(*records)[count]);
    }
    closedir(listing);
    if (count > 0)
        qsort(*records, count, sizeof(**records), latest_first);
    return count;
}

void records_prune(int registry_fd, uint64_t added_bytes)
{
    AUTO_CLOSE int records_fd = open_own_records(registry_fd);
    AUTO_FREE struct ended_record *records = NULL;
    uint64_t total_bytes = 0;

    if (records_fd < 0 ||
        (added_bytes < LARGE_BYTES && is_recent(records_fd, PRUNED_NAME, PRUNE_INTERVAL_S)))
        return;
    stamp(records_fd, PRUNED_NAME);

    size_t count = list_ended(records_fd, &records);
    for (size_t i = 0; i < count; i++) {
        struct ended_record again;

        total_bytes += records[i].size_bytes;
        /* It is measured again, since a new guest may have taken the name meanwhile. */
        if ((i >= RECORDS_MAX || total_bytes > RECORDS_MAX_BYTES ||
             records[i].ended_ns + RECORDS_KEPT_S * NS_PER_S < clock_ns(CLOCK_REALTIME)) &&
            measure(records_fd, records[i].name, &again) && again.ended_ns == records[i].ended_ns)
            remove_tree(records_fd, records[i].name);
    }
}
