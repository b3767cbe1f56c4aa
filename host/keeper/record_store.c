#include "host/keeper/record_store.h"

#include "host/common/file_helpers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/uio.h>

void record_store_open(struct record_store *store, int directory_fd)
{
    *store = (struct record_store){directory_fd};
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        store->kinds[i].fd = -1;
}

/* The next line covers a last one that has no newline. */
static void resume_kind(struct record_store *store, enum event_kind kind)
{
    struct stored_kind *stored = &store->kinds[kind];
    struct record_file_name name = record_file_name(kind, stored->file_number);
    int fd = openat(store->directory_fd, name.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    if (!file) {
        close_fd(&fd);
        return;
    }
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0 && line[length - 1] == '\n';
         stored->file_bytes += (uint64_t)length) {
        char *rest;

        store->count = max_u64(store->count, strtoull(line, &rest, 10));
        stored->count = strtoull(rest, NULL, 10);
    }
    fclose(file);
    stored->fd = openat(store->directory_fd, name.text, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
}

void record_store_resume(struct record_store *store)
{
    DIR *listing = store->directory_fd < 0 ? NULL : list_directory(store->directory_fd);
    enum event_kind kind;
    uint64_t number;

    if (!listing)
        return;
    for (const char *name; (name = next_entry(listing));) {
        if (record_file_parse_name(name, &kind, &number))
            store->kinds[kind].file_number = max_u64(store->kinds[kind].file_number, number);
    }
    closedir(listing);
    for (kind = 0; kind < EVENT_KIND_COUNT; kind++)
        resume_kind(store, kind);
}

void record_store_close(struct record_store *store)
{
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        close_fd(&store->kinds[i].fd);
    close_fd(&store->directory_fd);
}

static void begin_next_file(struct record_store *store, enum event_kind kind)
{
    struct stored_kind *stored = &store->kinds[kind];

    close_fd(&stored->fd);
    stored->file_bytes = 0;
    if (++stored->file_number > 2)
        unlinkat(store->directory_fd, record_file_name(kind, stored->file_number - 2).text, 0);
}

bool record_store_add(struct record_store *store, enum event_kind kind, const char *line,
                      size_t length)
{
    struct stored_kind *stored = &store->kinds[kind];
    char numbers[2 * sizeof("18446744073709551615 ")];
    size_t numbers_length = (size_t)snprintf(numbers, sizeof(numbers), "%" PRIu64 " %" PRIu64 " ",
                                             store->count + 1, stored->count + 1);
    struct iovec parts[] = {{numbers, numbers_length}, {(char *)line, length}};
    size_t size_bytes = numbers_length + length;

    if (stored->file_bytes > 0 && stored->file_bytes + size_bytes > event_budgets[kind].file_bytes)
        begin_next_file(store, kind);
    if (stored->fd < 0)
        stored->fd =
            create_empty(store->directory_fd, record_file_name(kind, stored->file_number).text);

    /* A part that was written has no newline, so no reader takes it, and the next line covers it.
     */
    if (pwritev(stored->fd, parts, ARRAY_SIZE(parts), (off_t)stored->file_bytes) !=
        (ssize_t)size_bytes)
        return false;
    stored->file_bytes += size_bytes;
    stored->count++;
    store->written_bytes += size_bytes;
    store->count++;
    return true;
}
