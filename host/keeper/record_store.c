#include "host/keeper/record_store.h"

#include "host/common/file_helpers.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/uio.h>

void record_store_open(struct record_store *store, int directory_fd)
{
    *store = (struct record_store){directory_fd};
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        store->kinds[i].fd = -1;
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
