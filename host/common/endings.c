#include "host/common/endings.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* It holds a CONTROL_END frame under each guest's name. */
#define ENDINGS_DIRECTORY ".ended"
/* This file has the time of the last pruning. No guest's name starts with a dot. */
#define PRUNED_NAME ".pruned"

static void prune_if_due(int directory_fd)
{
    if (is_recent(directory_fd, PRUNED_NAME, ENDINGS_KEPT_S))
        return;
    stamp(directory_fd, PRUNED_NAME);

    DIR *listing = list_directory(directory_fd);
    if (!listing)
        return;
    for (const char *name; (name = next_entry(listing));) {
        if (!is_recent(directory_fd, name, ENDINGS_KEPT_S))
            unlinkat(directory_fd, name, 0);
    }
    closedir(listing);
}

void endings_add(int registry_fd, const char *name, const struct thimble_end *end)
{
    struct wire_buffer frame = {0};

    mkdirat(registry_fd, ENDINGS_DIRECTORY, 0700);
    AUTO_CLOSE int directory_fd = open_directory(registry_fd, ENDINGS_DIRECTORY);
    AUTO_CLOSE int fd = directory_fd < 0 ? -1 : create_empty(directory_fd, name);
    if (fd < 0)
        return;
    control_begin_end(&frame, end);
    write_full(fd, frame.data, frame.length);
    wire_buffer_free(&frame);
    prune_if_due(directory_fd);
}

void endings_forget(int registry_fd, const char *name)
{
    AUTO_CLOSE int directory_fd = open_directory(registry_fd, ENDINGS_DIRECTORY);

    if (directory_fd >= 0)
        unlinkat(directory_fd, name, 0);
}

bool endings_find(int registry_fd, const char *name, struct thimble_end *end)
{
    AUTO_CLOSE int directory_fd = open_directory(registry_fd, ENDINGS_DIRECTORY);
    AUTO_FREE char *storage = NULL;
    struct error ignored;
    struct frame frame;

    if (directory_fd < 0 || !is_recent(directory_fd, name, ENDINGS_KEPT_S))
        return false;
    AUTO_CLOSE int fd = open_regular(directory_fd, name, &ignored);
    if (fd < 0 || frame_from_file(fd, CONTROL_END, &frame, &storage, &ignored) < 0)
        return false;
    control_read_end(&frame, end);
    return true;
}
