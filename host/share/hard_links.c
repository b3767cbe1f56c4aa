#include "host/share/hard_links.h"

#include "host/common/file_helpers.h"
#include "host/common/versions.h"
#include "host/share/nodes.h"

#include <fcntl.h>
#include <string.h>

#define SEARCH_DEPTH_MAX  256
#define GUARDED_FILES_MAX (1U << 22)

struct search_level {
    DIR *listing;
    struct path_state state;
};

static int compare_files(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct file_identity));
}

static void add_file(struct guarded_files *files, const struct stat *status, enum path_guard guard)
{
    if (files->count == files->capacity) {
        size_t capacity = max_u64(2 * files->capacity, 1);
        struct guarded_file *items = capacity <= GUARDED_FILES_MAX
                                         ? reallocarray(files->items, capacity, sizeof(*items))
                                         : NULL;

        files->is_incomplete |= !items;
        if (!items)
            return;
        files->items = items;
        files->capacity = capacity;
    }
    files->items[files->count++] = (struct guarded_file){identity_of(status), guard};
}

/* The guest can make a folder of the user's unreadable, and so keep the search out. */
static DIR *enter(struct served *share, int parent_fd, const char *name, size_t depth, uid_t owner)
{
    errno = ELOOP;
    AUTO_CLOSE int fd = depth < SEARCH_DEPTH_MAX ? open_directory(parent_fd, name) : -1;
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (listing)
        take_fd(&fd);
    else if (errno == EACCES ? owner == share->host->uid : errno != ENOENT && errno != ENOTDIR)
        share->guarded.is_incomplete = true;
    return listing;
}

static void search(struct served *share)
{
    struct search_level levels[SEARCH_DEPTH_MAX + 1];
    struct guarded_files *files = &share->guarded;

    *files =
        (struct guarded_files){files->items, 0, files->capacity, clock_ns(CLOCK_REALTIME_COARSE)};
    levels[0] =
        (struct search_level){enter(share, share->top_fd, ".", 0, share->host->uid), share->at_top};
    for (size_t depth = levels[0].listing != NULL; depth > 0;) {
        DIR *listing = levels[depth - 1].listing;
        const struct dirent *entry = readdir(listing);
        struct path_state state = levels[depth - 1].state;
        struct stat status;

        if (!entry)
            closedir(levels[--depth].listing);
        if (!entry || !name_is_plain(entry->d_name))
            continue;
        path_rules_walk(&share->host->rules, &state, entry->d_name);
        if (state.guard == PATH_OPEN && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            files->is_incomplete |= errno != ENOENT;
            continue;
        }
        if (S_ISDIR(status.st_mode)) {
            levels[depth] = (struct search_level){
                enter(share, dirfd(listing), entry->d_name, depth, status.st_uid), state};
            depth += levels[depth].listing != NULL;
        } else if (state.guard != PATH_OPEN) {
            add_file(files, &status, state.guard);
        }
    }
    if (files->count > 0)
        qsort(files->items, files->count, sizeof(*files->items), compare_files);
}

static enum path_guard found_guard(const struct guarded_files *files, const struct stat *status)
{
    struct file_identity key = identity_of(status);
    const struct guarded_file *file =
        files->count ? bsearch(&key, files->items, files->count, sizeof(*file), compare_files)
                     : NULL;
    enum path_guard guard = PATH_OPEN;

    while (file && file > files->items && compare_files(file - 1, &key) == 0)
        file--;
    for (; file && file < files->items + files->count && compare_files(file, &key) == 0; file++)
        guard = file->guard > guard ? file->guard : guard;
    return guard;
}

/* Gaining or losing a name changes a file's ctime. */
static enum path_guard guard_of_linked(struct served *share, const struct stat *status)
{
    struct share_node *node = node_of_file(share, NULL, status);

    if (node && node->vetted_links == status->st_nlink)
        return node->linked_guard;
    if (changed_ns(status) >= share->guarded.searched_ns)
        search(share);

    enum path_guard guard =
        share->guarded.is_incomplete ? PATH_HIDDEN : found_guard(&share->guarded, status);
    if (node) {
        node->vetted_links = status->st_nlink;
        node->linked_guard = guard;
    }
    return guard;
}

enum path_guard hard_links_guard(struct served *share, const struct stat *status,
                                 enum path_guard by_path)
{
    if (share->host->rules.count == 0 || share->is_file || S_ISDIR(status->st_mode))
        return by_path;
    /* Either the search is out of date, or the host has just removed the name that was used. */
    if (status->st_nlink <= 1 && found_guard(&share->guarded, status) > by_path)
        search(share);

    enum path_guard linked = status->st_nlink > 1 ? guard_of_linked(share, status)
                                                  : found_guard(&share->guarded, status);
    return linked > by_path ? linked : by_path;
}
