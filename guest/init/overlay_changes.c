/*
 * The names come from the upper folder, and the content through the overlay: a folder that was
 * renamed still has its files in the lower one. See Linux's Documentation/filesystems/overlayfs.rst.
 */
#include "guest/init/overlay_changes.h"

#include "base/io.h"
#include "protocol/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

struct overlay_level {
    DIR *names;
    int merged_fd;
    bool is_whole; /* The names are the merged folder's. */
};

struct overlay_walk {
    struct tree_writer writer;
    struct overlay_level levels[TREE_DEPTH_MAX];
    unsigned depth;
    struct tree_trail trail;
    char chunk[FRAME_DATA_MAX_BYTES];
};

static int cannot_read(struct overlay_walk *walk)
{
    return error_host(walk->writer.err, "cannot read %s: %m", walk->trail.text);
}

static int open_folder(int parent_fd, const char *name)
{
    return openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int write_node(struct overlay_walk *walk, const struct tree_node *node, const char *flag)
{
    if (tree_write_node(&walk->writer, node) < 0)
        return -1;
    if (flag)
        wire_add_text(&walk->writer.frames, flag, "1");
    return 0;
}

static bool hides_lower(int upper_fd)
{
    char value;

    return (fgetxattr(upper_fd, "trusted.overlay.opaque", &value, 1) == 1 && value == 'y') ||
           fgetxattr(upper_fd, "trusted.overlay.redirect", NULL, 0) > 0;
}

/* Takes over both descriptors. `upper_fd` is -1 inside a folder that is sent whole. */
static int enter(struct overlay_walk *walk, int upper_fd, int merged_fd, struct tree_node *node)
{
    bool is_whole = upper_fd < 0 || hides_lower(upper_fd);

    if (walk->depth == TREE_DEPTH_MAX)
        return error_host(walk->writer.err, "folders nest deeper than the limit of %d at %s",
                          TREE_DEPTH_MAX, walk->trail.text);
    if (is_whole)
        close_fd(&upper_fd);

    DIR *names = merged_fd < 0 ? NULL : fdopendir(is_whole ? dup(merged_fd) : upper_fd);
    if (!names)
        return cannot_read(walk);
    walk->levels[walk->depth++] = (struct overlay_level){names, merged_fd, is_whole};
    node->type = FRAME_DIRECTORY;
    return write_node(walk, node, is_whole ? "whole" : NULL);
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

static int send_entry(struct overlay_walk *walk, const struct overlay_level *level,
                      const char *name)
{
    int names_fd = dirfd(level->names);
    struct stat status;

    tree_trail_set(&walk->trail, walk->depth, name);
    if (fstatat(names_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : cannot_read(walk);

    struct tree_node node = {FRAME_FILE, name, .mode = status.st_mode, .atime.tv_nsec = UTIME_OMIT,
                             .mtime.tv_nsec = UTIME_OMIT};
    if (S_ISREG(status.st_mode))
        return send_file(walk, names_fd, &node);
    if (S_ISDIR(status.st_mode)) {
        int upper_fd = level->is_whole ? -1 : open_folder(names_fd, name);

        if (upper_fd < 0 && !level->is_whole)
            return cannot_read(walk);
        return enter(walk, upper_fd, open_folder(level->merged_fd, name), &node);
    }
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(names_fd, name, walk->chunk, PATH_MAX);

        if (length < 0)
            return cannot_read(walk);
        walk->chunk[length] = '\0';
        node.type = FRAME_SYMLINK;
        node.target = walk->chunk;
        return write_node(walk, &node, NULL);
    }
    /* A whiteout. */
    if (!level->is_whole && S_ISCHR(status.st_mode) && status.st_rdev == 0)
        return write_node(walk, &node, "deleted");
    return 0;
}

static int send_next(struct overlay_walk *walk)
{
    struct overlay_level *level = &walk->levels[walk->depth - 1];

    errno = 0;
    const struct dirent *entry = readdir(level->names);
    if (entry)
        return strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0
                   ? 0
                   : send_entry(walk, level, entry->d_name);
    if (errno != 0)
        return cannot_read(walk);
    closedir(level->names);
    close(level->merged_fd);
    walk->depth--;
    return write_node(walk, &(struct tree_node){FRAME_LEAVE}, NULL);
}

int overlay_changes_send(struct wire_link *link, const struct overlay_view *view, const char *path,
                         struct error *err)
{
    AUTO_FREE struct overlay_walk *walk = calloc(1, sizeof(*walk));
    int upper_fd = open_folder(view->upper_parent_fd, "upper");
    struct copy_totals totals = {0};

    if (!walk || upper_fd < 0)
        return error_host(err, "cannot read the changes to %s: %m", path);
    walk->writer = (struct tree_writer){link, true, &totals, err};
    wire_begin(&walk->writer.frames, FRAME_OK);
    wire_add_number(&walk->writer.frames, "since_ns", view->since_ns);
    tree_trail_set(&walk->trail, 0, path);

    int result =
        enter(walk, upper_fd, open_folder(view->merged_fd, "."), &(struct tree_node){.name = "."});
    while (result == 0 && walk->depth > 0)
        result = send_next(walk);
    return result < 0 ? -1 : tree_write_end(&walk->writer);
}
