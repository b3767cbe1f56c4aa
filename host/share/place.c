#include "host/share/place.h"

#include "host/common/volume.h"
#include "host/share/hard_links.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>

struct fd_name place_name(int fd)
{
    struct fd_name name;

    snprintf(name.text, sizeof(name.text), "%d", fd);
    return name;
}

static int check_access(const struct served *share, enum path_guard guard, enum place_access access)
{
    if (guard == PATH_HIDDEN)
        return access == PLACE_WRITE ? -EACCES : -ENOENT;
    return access == PLACE_WRITE && (guard == PATH_PROTECTED || share->mode != SHARE_RW) ? -EROFS
                                                                                         : 0;
}

static int resolve(struct served *share, const struct share_node *node, struct place *place)
{
    char storage[PATH_MAX];
    const char *path = "";
    int result = share->is_file ? 0 : node_path(share, node, NULL, storage, &path);

    if (result < 0)
        return result;
    place->state = share->at_top;
    path_rules_walk(&share->host->rules, &place->state, path);
    place->fd = path[0] ? open_unlinked(share->top_fd, path, O_PATH)
                        : fcntl(share->top_fd, F_DUPFD_CLOEXEC, 0);
    if (place->fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EXDEV ? -ESTALE
                                                                                       : -errno;
    return or_errno(fstat(place->fd, &place->status));
}

int place_find(struct served *share, struct share_node *node, enum place_access access,
               struct place *place)
{
    place->fd = -1;

    int result = resolve(share, node, place);
    if (result < 0)
        return result;
    if (!node_stands_for(share, node, &place->status))
        return -ESTALE;
    return check_access(share, hard_links_guard(share, &place->status, place->state.guard), access);
}

int place_find_entry(struct served *share, struct share_node *parent, const char *name,
                     enum place_access access, struct place_entry *entry)
{
    const struct path_rules *rules = &share->host->rules;
    int result = place_find(share, parent, access, &entry->folder);

    if (result < 0)
        return result;
    if (!name_is_plain(name) || strlen(name) > NAME_MAX)
        return name_is_plain(name) ? -ENAMETOOLONG : -EINVAL;
    entry->parent = parent;
    entry->name = name;
    entry->state = entry->folder.state;
    path_rules_walk(rules, &entry->state, name);
    if ((result = check_access(share, entry->state.guard, access)) < 0)
        return result;

    entry->exists = fstatat(entry->folder.fd, name, &entry->status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!entry->exists)
        return errno == ENOENT ? 0 : -errno;
    if (rules->count > 0 &&
        !node_is_at(node_of_file(share, parent, &entry->status), parent, name) &&
        path_is_alias(entry->folder.fd, name))
        return check_access(share, PATH_HIDDEN, access);
    return check_access(share, hard_links_guard(share, &entry->status, entry->state.guard), access);
}

bool place_shows(struct served *share, const struct place *folder, const char *name,
                 struct stat *status)
{
    struct path_state state = folder->state;

    path_rules_walk(&share->host->rules, &state, name);
    return state.guard != PATH_HIDDEN &&
           fstatat(folder->fd, name, status, AT_SYMLINK_NOFOLLOW) == 0 &&
           hard_links_guard(share, status, state.guard) != PATH_HIDDEN;
}

int place_reopen(const struct served *share, int fd, int flags)
{
    return or_errno(openat(share->host->own_fds_fd, place_name(fd).text, flags | O_CLOEXEC));
}

int place_open(struct served *share, struct share_node *node, uint32_t flags, struct stat *status)
{
    bool writes = flags & (O_ACCMODE | O_TRUNC);
    AUTO_PLACE struct place place;
    struct statfs system;
    int result = place_find(share, node, writes ? PLACE_WRITE : PLACE_READ, &place);

    if (result < 0)
        return result;
    if (!S_ISREG(node->type) && !S_ISDIR(node->type))
        return -EPERM;
    /* A share of the host's root would otherwise lead to this process's own memory. */
    if (fstatfs(place.fd, &system) < 0 || system.f_type == PROC_SUPER_MAGIC)
        return -EACCES;
    *status = place.status;
    return place_reopen(share, place.fd, (int)(flags & (O_ACCMODE | O_TRUNC)));
}
