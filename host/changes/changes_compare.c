/* Works out what would make the host's files those of the guest's layer. It only reads. */
#include "base/io.h"
#include "host/changes/changes.h"
#include "host/common/file_helpers.h"
#include "host/common/versions.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define CHUNK_BYTES (64 * KIB)
#define DELETED_KEY 1

struct comparison {
    struct changes *changes;
    struct error *err;
    struct versions versions;
    struct path_state at_top;
    bool keeps_something; /* A deletion has met a guarded file. */
    bool is_in_moved;     /* The folder at hand, or one above it, has `was_moved`. */
    char ours[CHUNK_BYTES], theirs[CHUNK_BYTES];
};

static int cannot_read(const struct comparison *comparison, const char *path)
{
    return error_host(comparison->err, "cannot read %s in %s: %m", path,
                      comparison->changes->volume->host);
}

static int compare_path(const void *path, const void *change)
{
    return strcmp(path, ((const struct change *)change)->path);
}

static const struct change *in_layer(const struct changes *changes, const char *path)
{
    return bsearch(path, changes->layer.items, changes->layer.count, sizeof(struct change),
                   compare_path);
}

static struct path_state state_at(const struct comparison *comparison, const char *path)
{
    struct path_state state = comparison->at_top;

    if (!comparison->changes->file_name)
        path_rules_walk(comparison->changes->rules, &state, path);
    return state;
}

/* What has been applied is no change any more, whatever the host has done to it since. */
static bool was_applied(const struct comparison *comparison, const char *path, uint64_t state_key)
{
    const struct version *last =
        versions_find(&comparison->versions, change_path_key(comparison->changes, path));

    return last && last->state == state_key;
}

/* A rename changes a folder's ctime alone, and nothing of the files in it. */
static bool was_moved(const struct comparison *comparison, const struct stat *folder)
{
    return comparison->is_in_moved ||
           (changed_ns(folder) >= comparison->changes->since_ns &&
            memcmp(&folder->st_ctim, &folder->st_mtim, sizeof(folder->st_ctim)) != 0);
}

/* `host` is what the host has there now, or NULL. */
static int add_change(struct comparison *comparison, struct change change, const char *path,
                      const struct stat *host)
{
    struct changes *changes = comparison->changes;

    change.was_moved = host && was_moved(comparison, host);
    if (host && !S_ISDIR(host->st_mode)) {
        change.host_key = change_host_key(host);
        change.conflicts = !change.is_guarded &&
                           (comparison->is_in_moved || changed_ns(host) >= changes->since_ns) &&
                           !versions_find(&comparison->versions, version_key(host));
    }
    return change_list_add(&changes->list, change, path, "", comparison->err) ? 0 : -1;
}

static int add_deletion(struct comparison *comparison, const char *path, const struct stat *host,
                        bool makes_room)
{
    enum path_guard guard = state_at(comparison, path).guard;
    struct change change = {.mode = host->st_mode,
                            .state_key = DELETED_KEY,
                            .kind = CHANGE_DELETED,
                            .is_guarded = guard != PATH_OPEN};

    comparison->keeps_something |= change.is_guarded;
    if (guard == PATH_HIDDEN ||
        (!makes_room && !S_ISDIR(host->st_mode) && was_applied(comparison, path, DELETED_KEY)))
        return 0;
    return add_change(comparison, change, path, host);
}

/* Deletes what the host has in a folder, but for what the layer has there. */
static int delete_content(struct comparison *comparison, const char *folder, bool makes_room)
{
    AUTO_CLOSE int fd = open_unlinked(comparison->changes->top_fd, folder, O_PATH | O_DIRECTORY);
    DIR *listing = fd < 0 ? NULL : list_directory(fd);
    int result = listing ? 0 : cannot_read(comparison, folder);
    char path[PATH_MAX];
    struct stat host;

    for (const char *name; result == 0 && (name = next_entry(listing));) {
        result = path_format(path, comparison->err, "%s/%s", folder, name);
        if (result == 0 && !in_layer(comparison->changes, path) &&
            fstatat(fd, name, &host, AT_SYMLINK_NOFOLLOW) == 0)
            result = add_deletion(comparison, path, &host, makes_room);
    }
    if (listing)
        closedir(listing);
    return result;
}

/* Goes into the folders among the deletions from `first` on, and those that it finds there. */
static int delete_below(struct comparison *comparison, size_t first, bool makes_room)
{
    struct change_list *list = &comparison->changes->list;

    for (size_t i = first; i < list->count; i++) {
        comparison->is_in_moved = list->items[i].was_moved;
        if (S_ISDIR(list->items[i].mode) && !list->items[i].is_guarded &&
            delete_content(comparison, list->items[i].path, makes_room) < 0)
            return -1;
    }

    size_t kept = first;
    for (size_t i = first; i < list->count; i++) {
        if (!makes_room && was_applied(comparison, list->items[i].path, DELETED_KEY))
            free(list->items[i].path);
        else
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
    return 0;
}

/* Returns 1 if it is, 0 if not, or -1. */
static int is_same(struct comparison *comparison, const struct change *node, int folder_fd,
                   const char *name, const struct stat *host)
{
    if ((uint64_t)host->st_size != node->size_bytes ||
        (host->st_mode & (S_IFMT | ACCESSPERMS)) != node->mode)
        return 0;

    AUTO_CLOSE int fd = S_ISREG(node->mode) ? open_regular(folder_fd, name, comparison->err) : -1;
    for (uint64_t done = 0; done < node->size_bytes; done += CHUNK_BYTES) {
        size_t wanted = min_u64(node->size_bytes - done, CHUNK_BYTES);
        ssize_t length = S_ISREG(node->mode)
                             ? read_full(fd, comparison->ours, wanted)
                             : readlinkat(folder_fd, name, comparison->ours, wanted);

        if (length < 0 || pread_full(comparison->changes->spool_fd, comparison->theirs, wanted,
                                     node->offset + done) < 0)
            return cannot_read(comparison, node->path);
        if ((size_t)length != wanted || memcmp(comparison->ours, comparison->theirs, wanted) != 0)
            return 0;
    }
    return 1;
}

static int compare_existing(struct comparison *comparison, struct change *node, int folder_fd,
                            const char *name, const struct stat *host)
{
    size_t first = comparison->changes->list.count;
    bool is_deleted = node->kind == CHANGE_DELETED;

    if (S_ISDIR(node->mode) && S_ISDIR(host->st_mode)) {
        node->is_new = false;
        comparison->is_in_moved = node->was_moved = was_moved(comparison, host);
        if (node->is_whole && delete_content(comparison, node->path, false) < 0)
            return -1;
        return delete_below(comparison, first, false);
    }
    if (!is_deleted && !S_ISDIR(node->mode) && was_applied(comparison, node->path, node->state_key))
        return 0;
    if (!is_deleted && !S_ISDIR(node->mode) && !S_ISDIR(host->st_mode)) {
        int same = is_same(comparison, node, folder_fd, name, host);

        node->kind = CHANGE_MODIFIED;
        return same ? (same < 0 ? -1 : 0) : add_change(comparison, *node, node->path, host);
    }

    comparison->keeps_something = false;
    if (add_deletion(comparison, node->path, host, !is_deleted) < 0 ||
        delete_below(comparison, first, !is_deleted) < 0)
        return -1;
    /* What cannot make way wholly stays whole. */
    node->is_guarded = !is_deleted && comparison->keeps_something;
    for (struct change_list *list = &comparison->changes->list;
         node->is_guarded && list->count > first;)
        free(list->items[--list->count].path);
    return is_deleted ? 0 : add_change(comparison, *node, node->path, NULL);
}

static const struct change *parent_of(const struct changes *changes, const struct change *node)
{
    const char *slash = strrchr(node->path, '/');
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%.*s", slash ? (int)(slash - node->path) : 0, node->path);
    return in_layer(changes, path);
}

static int compare_node(struct comparison *comparison, struct change *node)
{
    const struct changes *changes = comparison->changes;
    const struct change *parent = parent_of(changes, node);
    struct path_state state = state_at(comparison, node->path);
    bool is_in_new = parent && parent->is_new;
    const char *name = NULL;
    struct stat host;

    node->is_new = true;
    node->is_whole |= parent && parent->is_whole;
    comparison->is_in_moved = parent && parent->was_moved;
    if ((node->is_guarded = parent && parent->is_guarded))
        return 0;

    AUTO_CLOSE int fd =
        is_in_new ? -1 : change_open_folder(changes->top_fd, node->path, false, &name);
    bool exists = fd >= 0 && fstatat(fd, name, &host, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_in_new && !exists && errno != ENOENT)
        return cannot_read(comparison, node->path);
    node->is_guarded = state.guard != PATH_OPEN ||
                       (S_ISLNK(node->mode) && state.leads_to_protected) ||
                       (exists && changes->rules->count > 0 && path_is_alias(fd, name));
    if (exists && !node->is_guarded)
        return compare_existing(comparison, node, fd, name, &host);
    if (node->kind == CHANGE_DELETED ? !exists
                                     : was_applied(comparison, node->path, node->state_key))
        return 0;
    if (exists && node->kind == CHANGE_ADDED)
        node->kind = CHANGE_MODIFIED;
    return add_change(comparison, *node, node->path, NULL);
}

int changes_compare(struct changes *changes, struct error *err)
{
    AUTO_FREE struct comparison *comparison = calloc(1, sizeof(*comparison));

    if (!comparison)
        return error_memory(err);
    comparison->changes = changes;
    comparison->err = err;
    comparison->at_top = path_rules_enter(changes->rules, changes->volume->guest);

    int result = versions_read(&comparison->versions, changes->versions_fd, err);
    for (size_t i = 0; result == 0 && i < changes->layer.count; i++)
        result = compare_node(comparison, &changes->layer.items[i]);
    free(comparison->versions.items);
    change_list_sort(&changes->list);
    return result;
}
