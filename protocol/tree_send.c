#include "base/io.h"
#include "protocol/tree.h"
#include "protocol/tree_inodes.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

#define ACL_XATTR "system.posix_acl_access"
/* The most that is read from a file that misstates its size. */
#define UNSIZED_FILE_MAX_BYTES (32 * MIB)

struct sender {
    struct tree_writer writer;
    DIR *directories[TREE_DEPTH_MAX];
    unsigned depth;
    struct tree_trail trail;
    struct inode_table shared; /* Each file that has several names, with the first one's path. */
    char xattr_names[XATTR_LIST_MAX];
    char chunk[FRAME_DATA_MAX_BYTES];
};

static int cannot_read(struct sender *sender)
{
    return error_host(sender->writer.err, "cannot read %s: %m", sender->trail.text);
}

static int shrank(struct sender *sender)
{
    return error_host(sender->writer.err, "%s shrank while it was copied", sender->trail.text);
}

/* With an ACL, the group's bits are the mask, which may be more than the group's own rights. */
static mode_t mode_without_acl(struct sender *sender, int fd, mode_t mode)
{
    ssize_t length = fgetxattr(fd, ACL_XATTR, sender->chunk, sizeof(sender->chunk));
    struct posix_acl_xattr_entry entry;

    for (size_t at = sizeof(struct posix_acl_xattr_header); (ssize_t)(at + sizeof(entry)) <= length;
         at += sizeof(entry)) {
        memcpy(&entry, sender->chunk + at, sizeof(entry));
        if (le16toh(entry.e_tag) == ACL_GROUP_OBJ)
            mode &= ~(mode_t)S_IRWXG | le16toh(entry.e_perm) * S_IXGRP;
    }
    return mode;
}

/* Writes the node of an open file or directory, and its extended attributes. */
static int write_open_node(struct sender *sender, int fd, struct tree_node *node)
{
    ssize_t listed = flistxattr(fd, sender->xattr_names, sizeof(sender->xattr_names));

    if (listed > 0)
        node->mode = mode_without_acl(sender, fd, node->mode);
    if (tree_write_node(&sender->writer, node) < 0)
        return -1;
    for (const char *name = sender->xattr_names; name - sender->xattr_names < listed;
         name += strlen(name) + 1) {
        ssize_t length = fgetxattr(fd, name, sender->chunk, sizeof(sender->chunk));

        if (length >= 0)
            tree_write_xattr(&sender->writer, name, sender->chunk, (size_t)length);
    }
    return 0;
}

/* The files of /proc and /sys misstate their size, so a short one is measured by reading it. */
static int send_short_file(struct sender *sender, int fd, struct tree_node *node)
{
    AUTO_FREE char *content = NULL;
    size_t length = 0;

    for (size_t capacity = KIB;; capacity *= 2) {
        errno = EFBIG;
        char *grown = capacity <= UNSIZED_FILE_MAX_BYTES ? realloc(content, capacity) : NULL;
        if (!grown)
            return cannot_read(sender);
        content = grown;
        ssize_t got = read_full(fd, content + length, capacity - length);
        if (got < 0)
            return cannot_read(sender);
        length += (size_t)got;
        if (length < capacity)
            break;
    }
    node->size_bytes = length;
    if (write_open_node(sender, fd, node) < 0)
        return -1;
    return tree_write_data(&sender->writer, content, length);
}

static int send_range(struct sender *sender, int fd, uint64_t offset, uint64_t end)
{
    for (; offset < end; offset += sizeof(sender->chunk)) {
        size_t length = min_u64(end - offset, sizeof(sender->chunk));
        ssize_t got = pread_full(fd, sender->chunk, length, offset);

        if (got != (ssize_t)length)
            return got < 0 ? cannot_read(sender) : shrank(sender);
        if (tree_write_data(&sender->writer, sender->chunk, length) < 0)
            return -1;
    }
    return 0;
}

static int send_sparse_content(struct sender *sender, int fd, uint64_t size_bytes)
{
    for (uint64_t offset = 0, end; offset < size_bytes; offset = end) {
        off_t data = lseek(fd, (off_t)offset, SEEK_DATA);

        if (data < 0 && errno == ENXIO)
            return lseek(fd, 0, SEEK_END) < (off_t)size_bytes
                       ? shrank(sender)
                       : tree_write_hole(&sender->writer, size_bytes - offset);
        off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
        if (hole < 0)
            return cannot_read(sender);
        uint64_t start = min_u64((uint64_t)data, size_bytes);
        end = min_u64((uint64_t)hole, size_bytes);
        if (tree_write_hole(&sender->writer, start - offset) < 0 ||
            send_range(sender, fd, start, end) < 0)
            return -1;
    }
    return 0;
}

static bool has_holes(int fd, const struct stat *status)
{
    if (status->st_blocks >= status->st_size / DEV_BSIZE)
        return false;
    off_t hole = lseek(fd, 0, SEEK_HOLE);
    (void)lseek(fd, 0, SEEK_SET);
    return hole >= 0 && hole < status->st_size;
}

static int send_file(struct sender *sender, int fd, struct tree_node *node,
                     const struct stat *status)
{
    bool is_sparse = has_holes(fd, status);

    node->type = FRAME_FILE;
    node->size_bytes = (uint64_t)status->st_size;
    /* A path that fills the trail may have been cut short. */
    node->is_shared = sender->writer.is_level_2 && status->st_nlink > 1 && sender->depth > 0 &&
                      sender->trail.lengths[sender->depth] < sizeof(sender->trail.text) - 1;
    if (node->is_shared) {
        const char *path = sender->trail.text + sender->trail.lengths[0];

        if (inode_table_add(&sender->shared, status, path + (*path == '/')) < 0)
            return cannot_read(sender);
    }
    if (!is_sparse && node->size_bytes < sizeof(sender->chunk))
        return send_short_file(sender, fd, node);
    if (write_open_node(sender, fd, node) < 0)
        return -1;
    return is_sparse ? send_sparse_content(sender, fd, node->size_bytes)
                     : send_range(sender, fd, 0, node->size_bytes);
}

static int send_symlink(struct sender *sender, int parent, struct tree_node *node)
{
    ssize_t length = readlinkat(parent, node->name, sender->chunk, PATH_MAX);

    if (length < 0)
        return cannot_read(sender);
    sender->chunk[length] = '\0';
    node->type = FRAME_SYMLINK;
    node->target = sender->chunk;
    return tree_write_node(&sender->writer, node);
}

static int enter_directory(struct sender *sender, int *fd, struct tree_node *node)
{
    if (sender->depth == TREE_DEPTH_MAX)
        return error_host(sender->writer.err, "directories nest deeper than the limit of %d at %s",
                          TREE_DEPTH_MAX, sender->trail.text);
    DIR *directory = fdopendir(*fd);
    if (!directory)
        return cannot_read(sender);
    sender->directories[sender->depth++] = directory;
    node->type = FRAME_DIRECTORY;
    return write_open_node(sender, take_fd(fd), node);
}

static int send_special(struct sender *sender, const char *name, struct tree_node *node)
{
    if (sender->depth == 0)
        return error_config(sender->writer.err, "%s is neither a file nor a directory", name);
    if (!S_ISFIFO(node->mode) || !sender->writer.is_level_2) {
        sender->writer.totals->skipped++;
        return 0;
    }
    node->type = FRAME_FIFO;
    return tree_write_node(&sender->writer, node);
}

static int send_node(struct sender *sender, int parent, const char *name)
{
    bool is_top = sender->depth == 0;
    struct stat status;

    tree_trail_set(&sender->trail, sender->depth, name);
    if (fstatat(parent, name, &status, is_top ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && !is_top ? 0 : cannot_read(sender);

    struct tree_node node = {.name = is_top ? "." : name,
                             .mode = status.st_mode,
                             .atime = status.st_atim,
                             .mtime = status.st_mtim};
    if (S_ISLNK(status.st_mode))
        return send_symlink(sender, parent, &node);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return send_special(sender, name, &node);
    if (status.st_nlink > 1 && (node.target = inode_table_find(&sender->shared, &status))) {
        node.type = FRAME_HARD_LINK;
        return tree_write_node(&sender->writer, &node);
    }

    AUTO_CLOSE int fd =
        openat(parent, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (is_top ? 0 : O_NOFOLLOW));
    /* The name may have gone to another file meanwhile, of another size. */
    if (fd < 0 || fstat(fd, &status) < 0)
        return cannot_read(sender);
    if (S_ISDIR(status.st_mode))
        return enter_directory(sender, &fd, &node);
    return send_file(sender, fd, &node, &status);
}

/* Sends the next node of the innermost directory, or leaves it. */
static int send_next(struct sender *sender)
{
    DIR *directory = sender->directories[sender->depth - 1];

    errno = 0;
    const struct dirent *entry = readdir(directory);
    if (!entry && errno != 0)
        return cannot_read(sender);
    if (!entry) {
        closedir(directory);
        sender->depth--;
        return tree_write_node(&sender->writer, &(struct tree_node){FRAME_LEAVE});
    }
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
        return 0;
    return send_node(sender, dirfd(directory), entry->d_name);
}

static int send_all(struct sender *sender, const char *path)
{
    if (send_node(sender, AT_FDCWD, path) < 0)
        return -1;
    while (sender->depth > 0) {
        if (send_next(sender) < 0)
            return -1;
    }
    return tree_write_end(&sender->writer);
}

int tree_send(struct wire_link *link, const char *path, bool is_level_2, struct copy_totals *totals,
              struct error *err)
{
    AUTO_FREE struct sender *sender = calloc(1, sizeof(*sender));

    if (!sender)
        return error_host(err, "cannot copy %s: %m", path);
    *totals = (struct copy_totals){0};
    sender->writer.link = link;
    sender->writer.is_level_2 = is_level_2;
    sender->writer.totals = totals;
    sender->writer.err = err;

    int result = send_all(sender, path);
    while (sender->depth > 0)
        closedir(sender->directories[--sender->depth]);
    inode_table_free(&sender->shared);
    wire_buffer_free(&sender->writer.frames);
    return result;
}
