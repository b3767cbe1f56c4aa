/* The marks in an upper folder are those of Linux's Documentation/filesystems/overlayfs.rst. */
#include "guest/init/overlay_changes.h"

#include "base/io.h"
#include "protocol/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

struct overlay_walk {
    struct tree_writer writer;
    DIR *folders[TREE_DEPTH_MAX];
    unsigned depth;
    struct tree_trail trail;
    char chunk[FRAME_DATA_MAX_BYTES];
};

static int cannot_read(struct overlay_walk *walk)
{
    return error_host(walk->writer.err, "cannot read %s: %m", walk->trail.text);
}

static int write_node(struct overlay_walk *walk, const struct tree_node *node, const char *flag)
{
    if (tree_write_node(&walk->writer, node) < 0)
        return -1;
    if (flag)
        wire_add_text(&walk->writer.frames, flag, "1");
    return 0;
}

static int enter(struct overlay_walk *walk, int parent_fd, const char *path, struct tree_node *node)
{
    char mark = 0;

    if (walk->depth == TREE_DEPTH_MAX)
        return error_host(walk->writer.err, "folders nest deeper than the limit of %d at %s",
                          TREE_DEPTH_MAX, walk->trail.text);

    DIR *folder = fdopendir(openat(parent_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    if (!folder)
        return cannot_read(walk);
    walk->folders[walk->depth++] = folder;
    node->type = FRAME_DIRECTORY;
    fgetxattr(dirfd(folder), "trusted.overlay.opaque", &mark, sizeof(mark));
    return write_node(walk, node, mark == 'y' ? "whole" : NULL);
}

static int send_file(struct overlay_walk *walk, int folder_fd, struct tree_node *node)
{
    AUTO_CLOSE int fd = openat(folder_fd, node->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : cannot_read(walk);
    node->size_bytes = (uint64_t)status.st_size;
    if (write_node(walk, node, NULL) < 0)
        return -1;
    for (uint64_t offset = 0; offset < node->size_bytes; offset += sizeof(walk->chunk)) {
        size_t length = min_u64(node->size_bytes - offset, sizeof(walk->chunk));
        ssize_t got = read_full(fd, walk->chunk, length);

        if (got != (ssize_t)length)
            return got < 0 ? cannot_read(walk)
                           : error_host(walk->writer.err, "%s shrank while it was read; try again",
                                        walk->trail.text);
        if (tree_write_data(&walk->writer, walk->chunk, length) < 0)
            return -1;
    }
    return 0;
}

static int send_entry(struct overlay_walk *walk, int folder_fd, const char *name)
{
    struct stat status;

    tree_trail_set(&walk->trail, walk->depth, name);
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : cannot_read(walk);

    struct tree_node node = {FRAME_FILE, name, .mode = status.st_mode, .atime.tv_nsec = UTIME_OMIT,
                             .mtime.tv_nsec = UTIME_OMIT};
    if (S_ISREG(status.st_mode))
        return send_file(walk, folder_fd, &node);
    if (S_ISDIR(status.st_mode))
        return enter(walk, folder_fd, name, &node);
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(folder_fd, name, walk->chunk, PATH_MAX);

        if (length < 0)
            return cannot_read(walk);
        walk->chunk[length] = '\0';
        node.type = FRAME_SYMLINK;
        node.target = walk->chunk;
        return write_node(walk, &node, NULL);
    }
    /* A whiteout. */
    if (S_ISCHR(status.st_mode) && status.st_rdev == 0)
        return write_node(walk, &node, "deleted");
    return 0;
}

static int send_next(struct overlay_walk *walk)
{
    DIR *folder = walk->folders[walk->depth - 1];

    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (entry)
        return strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0
                   ? 0
                   : send_entry(walk, dirfd(folder), entry->d_name);
    if (errno != 0)
        return cannot_read(walk);
    closedir(folder);
    walk->depth--;
    return write_node(walk, &(struct tree_node){FRAME_LEAVE}, NULL);
}

int overlay_changes_send(struct wire_link *link, const char *upper, const char *path,
                         uint64_t since_ns, struct error *err)
{
    AUTO_FREE struct overlay_walk *walk = calloc(1, sizeof(*walk));
    struct copy_totals totals = {0};

    if (!walk)
        return error_host(err, "cannot read the changes to %s: %m", path);
    walk->writer = (struct tree_writer){link, true, &totals, err};
    wire_begin(&walk->writer.frames, FRAME_OK);
    wire_add_number(&walk->writer.frames, "since_ns", since_ns);
    tree_trail_set(&walk->trail, 0, path);

    int result = enter(walk, AT_FDCWD, upper, &(struct tree_node){.name = "."});
    while (result == 0 && walk->depth > 0)
        result = send_next(walk);
    return result < 0 ? -1 : tree_write_end(&walk->writer);
}
