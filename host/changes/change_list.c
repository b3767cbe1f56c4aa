/* The lists of changes.h, and the steps on the file system that its users share. */
#include "base/io.h"
#include "host/changes/changes.h"
#include "host/common/versions.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define CHANGES_MAX         2000000
#define PATHS_MAX_BYTES     (256 * MIB)
#define CREATE_BUFFER_BYTES (64 * KIB)

struct change *change_list_add(struct change_list *list, struct change change, const char *folder,
                               const char *name, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, err, "%s%s%s", folder, folder[0] && name[0] ? "/" : "", name) < 0)
        return NULL;
    list->path_bytes += strlen(path);
    if (list->count == CHANGES_MAX || list->path_bytes > PATHS_MAX_BYTES) {
        error_set(err, ERROR_CONFIG,
                  "the changes pass the limit of %d files, or of 256 MiB of paths", CHANGES_MAX);
        return NULL;
    }
    if (list->count == list->capacity) {
        struct change *items = reallocarray(list->items, 2 * list->count + 1, sizeof(*items));

        list->capacity = items ? 2 * list->count + 1 : list->capacity;
        list->items = items ? items : list->items;
    }
    if (list->count == list->capacity || !(change.path = strdup(path))) {
        error_memory(err);
        return NULL;
    }
    list->items[list->count] = change;
    return &list->items[list->count++];
}

static int compare_changes(const void *first, const void *second)
{
    const struct change *a = first, *b = second;
    int order = strcmp(a->path, b->path);

    return order ? order : (int)b->kind - (int)a->kind;
}

void change_list_sort(struct change_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof(*list->items), compare_changes);
}

static void free_list(struct change_list *list)
{
    while (list->count > 0)
        free(list->items[--list->count].path);
    free(list->items);
}

void changes_free(struct changes *changes)
{
    free_list(&changes->layer);
    free_list(&changes->list);
    close_fd(&changes->top_fd);
}

int changes_open_top(struct changes *changes, struct error *err)
{
    AUTO_CLOSE int fd = volume_open(changes->volume, err);
    struct stat status;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
        changes->top_fd = take_fd(&fd);
    else
        changes->top_fd =
            change_open_folder(AT_FDCWD, changes->volume->host, false, &changes->file_name);
    return changes->top_fd < 0 ? error_host(err, "cannot open %s: %m", changes->volume->host) : 0;
}

int change_open_folder(int top_fd, const char *path, bool makes_missing, const char **name)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX], *rest = folder;

    *name = slash ? slash + 1 : path;
    snprintf(folder, sizeof(folder), "%.*s", (int)(*name - path), path);

    int fd = open_unlinked(top_fd, folder, O_PATH | O_DIRECTORY);
    if (fd >= 0 || errno != ENOENT || !makes_missing)
        return fd;
    fd = open_unlinked(top_fd, "", O_PATH | O_DIRECTORY);
    for (const char *next; fd >= 0 && *(next = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent_fd = fd;

        fd = mkdirat(parent_fd, next, ACCESSPERMS) < 0 && errno != EEXIST
                 ? -1
                 : open_unlinked(parent_fd, next, O_PATH | O_DIRECTORY);
    }
    return fd;
}

int change_create(int folder_fd, const char *name, const struct change *change, int from_fd)
{
    AUTO_FREE char *buffer = calloc(1, CREATE_BUFFER_BYTES);

    if (!buffer)
        return -1;
    if (S_ISLNK(change->mode))
        return pread_full(from_fd, buffer, change->size_bytes, change->offset) < 0
                   ? -1
                   : symlinkat(buffer, folder_fd, name);

    AUTO_CLOSE int fd =
        openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    for (uint64_t done = 0; fd >= 0 && done < change->size_bytes; done += CREATE_BUFFER_BYTES) {
        ssize_t length =
            pread_full(from_fd, buffer, min_u64(change->size_bytes - done, CREATE_BUFFER_BYTES),
                       change->offset + done);

        if (length < 0 || write_full(fd, buffer, (size_t)length) < 0)
            return -1;
    }
    return fd < 0 || fchmod(fd, change->mode & ACCESSPERMS) < 0 ? -1 : close(take_fd(&fd));
}

uint64_t change_path_key(const struct changes *changes, const char *path)
{
    const char *share = changes->volume->guest;

    return key_add(key_add(KEY_START, share, strlen(share) + 1), path, strlen(path));
}

uint64_t change_host_key(const struct stat *status)
{
    uint64_t facts[] = {status->st_ino, status->st_mode, (uint64_t)status->st_size,
                        (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec};

    return key_add(KEY_START, facts, sizeof(facts)) | 1;
}
