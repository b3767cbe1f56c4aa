/* The requests that find, make, remove and move names. */
#include "host/share/operation.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static int find_entry(struct operation *operation, enum place_access access,
                      struct place_entry *entry)
{
    return place_find_entry(operation->share, operation->node, operation->names[0], access, entry);
}

int serve_lookup(struct operation *operation)
{
    struct served *share = operation->share;
    const char *name = operation->names[0];
    AUTO_ENTRY struct place_entry entry = {.folder.fd = -1};
    int result = 0;

    if (share->is_file)
        entry.exists = strcmp(name, SHARE_FILE_NAME) == 0 && !fstat(share->top_fd, &entry.status);
    else
        result = find_entry(operation, PLACE_READ, &entry);
    if (result == 0 && !share->is_file &&
        node_is_outlived(share, operation->node, name, entry.exists ? &entry.status : NULL))
        return -ESTALE;
    if (result < 0 || !entry.exists)
        return result < 0 ? result : -ENOENT;
    return answer_entry(operation, name, &entry.status, NULL);
}

int serve_readlink(struct operation *operation)
{
    AUTO_PLACE struct place place;
    int result = place_find(operation->share, operation->node, PLACE_READ, &place);

    if (result == 0)
        result = or_errno(readlinkat(place.fd, "", (char *)operation->answer, PATH_MAX - 1));
    if (result < 0)
        return result;
    operation->answer_bytes = (size_t)result;
    return 0;
}

/* `made` is the result of the call that made it. */
static int answer_new(struct operation *operation, struct place_entry *entry, int made,
                      const char *what)
{
    struct share_node *node;

    if (made < 0)
        return -errno;
    if (operation->header.opcode != FUSE_LINK)
        give_to_maker(operation, entry);
    report_change(operation->share, what, entry->parent, entry->name, NULL);
    if (fstatat(entry->folder.fd, entry->name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;

    int result = answer_entry(operation, entry->name, &entry->status, &node);
    if (result == 0)
        node->reported_ns = monotonic_ns();
    return result;
}

/* Through a link on the way to a protected path, the host would find the guest's files there. */
int serve_symlink(struct operation *operation)
{
    AUTO_ENTRY struct place_entry entry;
    int result = find_entry(operation, PLACE_WRITE, &entry);

    if (result < 0 || entry.state.leads_to_protected)
        return result < 0 ? result : -EPERM;
    return answer_new(operation, &entry,
                      symlinkat(operation->names[1], entry.folder.fd, entry.name), "symlink");
}

int serve_mknod(struct operation *operation)
{
    mode_t type = operation->in.mknod.mode & S_IFMT;
    AUTO_ENTRY struct place_entry entry;
    int result = find_entry(operation, PLACE_WRITE, &entry);

    if (result < 0 || (type != S_IFREG && type != S_IFIFO && type != S_IFSOCK))
        return result < 0 ? result : -EPERM;
    return answer_new(
        operation, &entry,
        mknodat(entry.folder.fd, entry.name, type | safe_mode(operation->in.mknod.mode, type), 0),
        "create");
}

int serve_mkdir(struct operation *operation)
{
    AUTO_ENTRY struct place_entry entry;
    int result = find_entry(operation, PLACE_WRITE, &entry);

    if (result < 0)
        return result;
    return answer_new(
        operation, &entry,
        mkdirat(entry.folder.fd, entry.name, safe_mode(operation->in.mkdir.mode, S_IFDIR)),
        "mkdir");
}

int serve_link(struct operation *operation)
{
    struct served *share = operation->share;
    struct share_node *source = id_table_find(&share->nodes, operation->in.link.oldnodeid);
    AUTO_PLACE struct place file = {.fd = -1};
    AUTO_ENTRY struct place_entry entry;
    int result = find_entry(operation, PLACE_WRITE, &entry);

    if (result == 0)
        result = source ? place_find(share, source, PLACE_WRITE, &file) : -ESTALE;
    if (result < 0)
        return result;
    if (file.status.st_mode & (S_ISUID | S_ISGID) || S_ISCHR(source->type) ||
        S_ISBLK(source->type) || (S_ISLNK(source->type) && entry.state.leads_to_protected))
        return -EPERM;

    int made = linkat(share->host->own_fds_fd, place_name(file.fd).text, entry.folder.fd,
                      entry.name, AT_SYMLINK_FOLLOW);
    if (made == 0) {
        source->vetted_links = file.status.st_nlink + 1;
        source->linked_guard = PATH_OPEN;
    }
    return answer_new(operation, &entry, made, "link");
}

int serve_remove(struct operation *operation)
{
    int flags = operation->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    AUTO_ENTRY struct place_entry entry;
    int result = find_entry(operation, PLACE_WRITE, &entry);

    if (result == 0)
        result = entry.exists ? or_errno(unlinkat(entry.folder.fd, entry.name, flags)) : -ENOENT;
    if (result < 0)
        return result;
    report_change(operation->share, "remove", entry.parent, entry.name, NULL);
    node_unlink(operation->share, entry.parent, entry.name, &entry.status);
    return 0;
}

/*
 * A move must leave the same paths guarded, and the way to a protected one as it is. That is asked
 * of a file too, since another guest may put a folder in its place at any moment; EXDEV has a
 * program copy the file instead.
 */
static int check_move(const struct place_entry *from, const struct place_entry *to)
{
    if (!from->exists)
        return -ENOENT;
    if (path_states_agree(&from->state, &to->state) && !from->state.leads_to_protected &&
        !to->state.leads_to_protected)
        return 0;
    return S_ISDIR(from->status.st_mode) ? -EPERM : -EXDEV;
}

static void follow_move(struct served *share, const struct place_entry *from,
                        const struct place_entry *to, bool exchanged)
{
    struct share_node *moved = node_of_file(share, from->parent, &from->status);
    struct share_node *other = to->exists ? node_of_file(share, to->parent, &to->status) : NULL;

    if (to->exists && identity_equals(identity_of(&from->status), identity_of(&to->status)))
        return;
    /* A folder that the guest has forgotten lasts only as long as its children. */
    from->parent->children++;
    to->parent->children++;
    if (to->exists && !exchanged)
        node_unlink(share, to->parent, to->name, &to->status);
    if (other && exchanged)
        node_move(share, other, from->parent, from->name);
    if (moved && moved == node_of_file(share, from->parent, &from->status))
        node_move(share, moved, to->parent, to->name);
    from->parent->children--;
    node_forget(share, from->parent, 0);
    to->parent->children--;
    node_forget(share, to->parent, 0);
}

int serve_rename(struct operation *operation)
{
    struct served *share = operation->share;
    struct share_node *parent = id_table_find(&share->nodes, operation->in.rename.newdir);
    unsigned flags = operation->in.rename.flags;
    AUTO_ENTRY struct place_entry to = {.folder.fd = -1};
    AUTO_ENTRY struct place_entry from;
    int result = find_entry(operation, PLACE_WRITE, &from);

    if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return -EINVAL;
    if (result == 0)
        result = parent ? place_find_entry(share, parent, operation->names[1], PLACE_WRITE, &to)
                        : -ESTALE;
    if (result == 0)
        result = check_move(&from, &to);
    if (result == 0)
        result = or_errno(renameat2(from.folder.fd, from.name, to.folder.fd, to.name, flags));
    if (result != 0)
        return result;
    report_change(share, flags & RENAME_EXCHANGE ? "exchange" : "rename", from.parent, from.name,
                  &to);
    follow_move(share, &from, &to, flags & RENAME_EXCHANGE);
    return 0;
}
