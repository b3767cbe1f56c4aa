#include "base/io.h"
#include "protocol/tree.h"
#include "protocol/tree_inodes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

#define PARENT_MODE 0755

struct level {
    int fd;
    bool is_ours;          /* A directory that was there before the copy keeps its attributes. */
    struct tree_node node; /* Its texts are gone. */
};

struct receiver {
    struct tree_reader reader;
    /* The node at hand goes in levels[reader.depth]. The top node's parent is levels[0]. */
    struct level levels[TREE_DEPTH_MAX + 1];
    char top_name[NAME_MAX + 1];
    char draft[NAME_MAX + 1]; /* For a node that cannot have its own name yet. */
    struct inode_table made;  /* The directories, and the files that a hard link may name. */
    struct tree_xattr xattr;
};

/* What a new name is for: a name in a directory, or with no `name` the open file `fd`. */
struct link_source {
    int fd;
    const char *name;
};

static int cannot_write(struct receiver *receiver)
{
    return error_host(receiver->reader.err, "cannot write %s: %m", receiver->reader.trail.text);
}

static int parent_fd(const struct receiver *receiver)
{
    return receiver->levels[receiver->reader.depth].fd;
}

static int no_follow(const struct receiver *receiver)
{
    return receiver->reader.target->trusted ? 0 : O_NOFOLLOW;
}

static int remember(struct receiver *receiver, int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || inode_table_add(&receiver->made, &status, "") < 0)
        return cannot_write(receiver);
    return 0;
}

/* Some file systems keep no extended attributes or no times, and the content is worth more. */
static int apply_xattrs(struct receiver *receiver, int fd)
{
    struct tree_xattr *xattr = &receiver->xattr;
    int result;

    for (xattr->field = NULL; (result = tree_read_xattr(&receiver->reader, xattr)) == 1;)
        (void)fsetxattr(fd, xattr->name, xattr->value, xattr->length, 0);
    return result;
}

static int apply_owner(struct receiver *receiver, int fd, mode_t mode)
{
    const struct tree_target *target = receiver->reader.target;

    if (target->trusted &&
        (fchown(fd, target->owner.uid, target->owner.gid) < 0 || fchmod(fd, mode) < 0))
        return cannot_write(receiver);
    return 0;
}

/* A file or directory is made writable so that it can be filled. This ends that. */
static int apply_attributes(struct receiver *receiver, int fd, const struct tree_node *node)
{
    struct stat status;

    if (apply_owner(receiver, fd, node->mode) < 0)
        return -1;
    if ((~node->mode & S_IRWXU) && fstat(fd, &status) == 0 &&
        (status.st_mode & ~node->mode & S_IRWXU))
        (void)fchmod(fd, status.st_mode & TREE_MODE_BITS & (node->mode | ~(mode_t)S_IRWXU));
    (void)futimens(fd, (struct timespec[]){node->atime, node->mtime});
    return 0;
}

/* A file or link that is in the way is replaced, never written through. */
static int check_replaceable(struct receiver *receiver)
{
    const struct tree_reader *reader = &receiver->reader;
    struct stat status;

    if (fstatat(parent_fd(receiver), reader->node.name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) ||
        (S_ISFIFO(status.st_mode) && reader->node.type != FRAME_FILE && reader->target->trusted))
        return 0;
    return error_host(reader->err, "cannot replace %s, which is a %s", reader->trail.text,
                      S_ISDIR(status.st_mode) ? "directory" : "special file");
}

/* This and the next four set errno when they fail. */
static int choose_draft(struct receiver *receiver)
{
    const struct tree_target *target = receiver->reader.target;
    uint64_t nonce;

    if (getrandom(&nonce, sizeof(nonce), 0) < 0)
        return -1;
    (void)snprintf(receiver->draft, sizeof(receiver->draft), ".thimble-%016" PRIx64, nonce);
    if (target->announce_draft)
        target->announce_draft(target->context, parent_fd(receiver), receiver->draft);
    return 0;
}

/* Gives the draft the node's name if `result` is success. In any case the draft goes. */
static int settle_draft(struct receiver *receiver, int result)
{
    int parent = parent_fd(receiver);

    if (result == 0)
        result = renameat(parent, receiver->draft, parent, receiver->reader.node.name);
    int saved = errno;
    /* Also after a rename, which does nothing if both names are of one file. */
    unlinkat(parent, receiver->draft, 0);
    errno = saved;
    return result;
}

static int link_open_file(int fd, int parent, const char *name)
{
    char path[sizeof("/proc/self/fd/2147483647")];

    if (linkat(fd, "", parent, name, AT_EMPTY_PATH) == 0)
        return 0;
    if (errno != ENOENT)
        return -1;
    /* Before Linux 6.10 the plain way needs a privilege. */
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, path, parent, name, AT_SYMLINK_FOLLOW);
}

static int make_name(struct receiver *receiver, const struct link_source *source, const char *name)
{
    const struct tree_node *node = &receiver->reader.node;
    int parent = parent_fd(receiver);

    if (source)
        return source->name ? linkat(source->fd, source->name, parent, name, 0)
                            : link_open_file(source->fd, parent, name);
    return node->type == FRAME_SYMLINK ? symlinkat(node->target, parent, name)
                                       : mkfifoat(parent, name, 0);
}

/* Only a rename can replace a file in one step, so a replacement is a draft for a moment. */
static int put_in_place(struct receiver *receiver, const struct link_source *source)
{
    if (make_name(receiver, source, receiver->reader.node.name) == 0)
        return 0;
    if (errno != EEXIST || choose_draft(receiver) < 0)
        return -1;
    return settle_draft(receiver, make_name(receiver, source, receiver->draft));
}

static int receive_content(struct receiver *receiver, int fd)
{
    const void *bytes;
    uint64_t length;
    int result;

    for (uint64_t offset = 0; (result = tree_read_content(&receiver->reader, &bytes, &length)) == 1;
         offset += length) {
        if (bytes ? pwrite_full(fd, bytes, length, offset) < 0
                  : ftruncate(fd, (off_t)(offset + length)) < 0)
            return cannot_write(receiver);
    }
    return result;
}

static int copy_content(struct receiver *receiver, int fd, int original_fd)
{
    for (uint64_t left = receiver->reader.node.size_bytes; left > 0;) {
        errno = ENODATA;
        ssize_t sent = sendfile(fd, original_fd, NULL, min_u64(left, GIB));

        if (sent <= 0)
            return cannot_write(receiver);
        left -= (uint64_t)sent;
    }
    return 0;
}

static int fill_file(struct receiver *receiver, int fd, int original_fd)
{
    const struct tree_node *node = &receiver->reader.node;

    if ((original_fd < 0 ? receive_content(receiver, fd)
                         : copy_content(receiver, fd, original_fd)) < 0 ||
        apply_xattrs(receiver, fd) < 0 || apply_attributes(receiver, fd, node) < 0)
        return -1;
    return node->is_shared ? remember(receiver, fd) : 0;
}

/* The content is the sender's, or if `original_fd` is not -1, that file's. */
static int receive_file(struct receiver *receiver, int original_fd)
{
    mode_t mode = (receiver->reader.node.mode & ~(mode_t)(S_ISUID | S_ISGID)) | S_IWUSR;
    /* A file with no name leaves nothing behind, however this process ends. */
    AUTO_CLOSE int fd = openat(parent_fd(receiver), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);

    if (fd >= 0) {
        if (fill_file(receiver, fd, original_fd) < 0)
            return -1;
        return put_in_place(receiver, &(struct link_source){fd}) < 0 ? cannot_write(receiver) : 0;
    }
    if (errno != EOPNOTSUPP || choose_draft(receiver) < 0)
        return cannot_write(receiver);
    fd =
        openat(parent_fd(receiver), receiver->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return cannot_write(receiver);
    if (fill_file(receiver, fd, original_fd) < 0)
        return settle_draft(receiver, -1);
    /* NFS may tell of a full disk only now. */
    return settle_draft(receiver, close(take_fd(&fd))) < 0 ? cannot_write(receiver) : 0;
}

/* Opens the directory that holds `*path`, which starts at the top, and leaves the last name. */
static int open_holder(struct receiver *receiver, char **path)
{
    int fd = fcntl(receiver->levels[1].fd, F_DUPFD_CLOEXEC, 0);

    for (char *slash; fd >= 0 && (slash = strchr(*path, '/')); *path = slash + 1) {
        AUTO_CLOSE int above = fd;

        *slash = '\0';
        fd = openat(above, *path, O_PATH | O_DIRECTORY | O_CLOEXEC | no_follow(receiver));
    }
    return fd;
}

/* Where the file system cannot make the link, the second name gets a file of its own. */
static int receive_twin(struct receiver *receiver, const struct link_source *source,
                        const struct stat *status)
{
    struct tree_node *node = &receiver->reader.node;
    AUTO_CLOSE int fd = openat(source->fd, source->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return cannot_write(receiver);
    node->size_bytes = (uint64_t)status->st_size;
    return tree_charge(&receiver->reader, node->size_bytes) < 0 ? -1 : receive_file(receiver, fd);
}

static int receive_hard_link(struct receiver *receiver)
{
    struct tree_reader *reader = &receiver->reader;
    AUTO_FREE char *path = strdup(reader->node.target);
    char *name = path;
    AUTO_CLOSE int holder = path ? open_holder(receiver, &name) : -1;
    struct link_source source = {holder, name};
    struct stat status;

    if (holder < 0 || fstatat(holder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_host(reader->err, "cannot link %s to %s: %m", reader->trail.text,
                          reader->node.target);
    if (!reader->target->trusted &&
        !(S_ISREG(status.st_mode) && inode_table_find(&receiver->made, &status)))
        return tree_malformed(reader, "a hard link names no file of this copy");
    if (put_in_place(receiver, &source) == 0)
        return 0;
    bool cannot_link = errno == EXDEV || errno == EMLINK || errno == EPERM || errno == EOPNOTSUPP;
    return cannot_link && S_ISREG(status.st_mode) ? receive_twin(receiver, &source, &status)
                                                  : cannot_write(receiver);
}

static int receive_symlink_or_fifo(struct receiver *receiver)
{
    const struct tree_target *target = receiver->reader.target;
    const struct tree_node *node = &receiver->reader.node;
    int parent = parent_fd(receiver);

    if (put_in_place(receiver, NULL) < 0 ||
        (target->trusted && fchownat(parent, node->name, target->owner.uid, target->owner.gid,
                                     AT_SYMLINK_NOFOLLOW) < 0) ||
        (node->type == FRAME_FIFO && fchmodat(parent, node->name, node->mode, 0) < 0))
        return cannot_write(receiver);
    (void)utimensat(parent, node->name, (struct timespec[]){node->atime, node->mtime},
                    AT_SYMLINK_NOFOLLOW);
    return 0;
}

static int enter_directory(struct receiver *receiver)
{
    const struct tree_node *node = &receiver->reader.node;
    struct level *level = &receiver->levels[receiver->reader.depth + 1];
    mode_t mode = node->mode | S_IRWXU;
    struct stat status;

    bool is_new = mkdirat(parent_fd(receiver), node->name, mode) == 0;
    if (!is_new && errno != EEXIST)
        return cannot_write(receiver);
    level->fd = openat(parent_fd(receiver), node->name,
                       O_RDONLY | O_DIRECTORY | O_CLOEXEC | no_follow(receiver));
    if (level->fd < 0 || fstat(level->fd, &status) < 0)
        return cannot_write(receiver);
    /* The owner comes first, since a second try after an interruption would not set it. */
    if (is_new && (remember(receiver, level->fd) < 0 || apply_owner(receiver, level->fd, mode) < 0))
        return -1;
    level->is_ours = inode_table_find(&receiver->made, &status);
    level->node = *node;
    if (!is_new && node->is_implied)
        level->node = (struct tree_node){.mode = status.st_mode & TREE_MODE_BITS,
                                         .atime = status.st_atim,
                                         .mtime = status.st_mtim};
    return level->is_ours ? apply_xattrs(receiver, level->fd) : 0;
}

static int leave_directory(struct receiver *receiver)
{
    struct level *level = &receiver->levels[receiver->reader.depth + 1];
    int result = level->is_ours ? apply_attributes(receiver, level->fd, &level->node) : 0;

    close_fd(&level->fd);
    return result;
}

static int receive_node(struct receiver *receiver)
{
    enum frame_type type = receiver->reader.node.type;

    if (type == FRAME_DIRECTORY)
        return enter_directory(receiver);
    if (type == FRAME_LEAVE)
        return leave_directory(receiver);
    if (check_replaceable(receiver) < 0)
        return -1;
    if (type == FRAME_FILE)
        return receive_file(receiver, -1);
    return type == FRAME_HARD_LINK ? receive_hard_link(receiver)
                                   : receive_symlink_or_fifo(receiver);
}

/* Only the top node may be named ".", and only by the caller. */
static int open_parent(struct receiver *receiver, const char *parent, const char *name)
{
    const struct tree_target *target = receiver->reader.target;
    struct owner owner = target->trusted ? target->owner : OWNER_UNCHANGED;

    if (!*name || strlen(name) > NAME_MAX || strchr(name, '/') || strcmp(name, "..") == 0)
        return error_host(receiver->reader.err, "\"%.255s\" cannot be the name of a file", name);
    receiver->reader.node.name = memcpy(receiver->top_name, name, strlen(name) + 1);
    if (make_directories(parent, PARENT_MODE, owner) < 0)
        return cannot_write(receiver);
    receiver->levels[0].fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return receiver->levels[0].fd < 0 ? cannot_write(receiver) : 0;
}

/* Whether the last name in `path` is a link. A trailing "/" or "/." would make lstat follow it. */
static bool names_link(const char *path)
{
    char bare[PATH_MAX];
    size_t length = strlen(path);
    struct stat status;

    while (length > 1 && (path[length - 1] == '/' || strncmp(path + length - 2, "/.", 2) == 0))
        length--;
    (void)snprintf(bare, sizeof(bare), "%.*s", (int)length, path);
    return lstat(bare, &status) == 0 && S_ISLNK(status.st_mode);
}

/* Decides, as cp does, what the top node will be called. The sender has no say in it. */
static int place_top(struct receiver *receiver)
{
    struct tree_reader *reader = &receiver->reader;
    const struct tree_target *target = reader->target;
    const char *path = target->path;
    struct stat status;

    if (!*path)
        return error_config(reader->err, "the destination of a copy is empty");
    /* An earlier copy may have left this link, pointing wherever its sender chose. */
    if (!target->trusted && names_link(path))
        return error_config(reader->err,
                            "%s is a symbolic link: remove it, or name what it points to", path);
    if ((stat(path, &status) == 0 && S_ISDIR(status.st_mode)) ||
        (path[strlen(path) - 1] == '/' && reader->node.type == FRAME_FILE)) {
        if (strcmp(target->name, ".") != 0) {
            tree_trail_set(&reader->trail, 1, target->name);
            reader->trail.lengths[0] = reader->trail.lengths[1];
        }
        return open_parent(receiver, path, target->name);
    }

    AUTO_FREE char *for_parent = strdup(path);
    AUTO_FREE char *for_name = strdup(path);
    if (!for_parent || !for_name)
        return cannot_write(receiver);
    return open_parent(receiver, dirname(for_parent), basename(for_name));
}

static int receive_all(struct receiver *receiver)
{
    int result;

    tree_trail_set(&receiver->reader.trail, 0, receiver->reader.target->path);
    if (tree_read_node(&receiver->reader) < 0 || place_top(receiver) < 0)
        return -1;
    do {
        if (receive_node(receiver) < 0)
            return -1;
    } while ((result = tree_read_node(&receiver->reader)) == 1);
    return result;
}

int tree_receive(struct wire_link *link, const struct tree_target *target,
                 struct copy_totals *totals, struct error *err)
{
    AUTO_FREE struct receiver *receiver = calloc(1, sizeof(*receiver));

    if (!receiver)
        return error_host(err, "cannot copy to %s: %m", target->path);
    *totals = (struct copy_totals){0};
    receiver->reader.link = link;
    receiver->reader.target = target;
    receiver->reader.totals = totals;
    receiver->reader.err = err;
    for (size_t i = 0; i < ARRAY_SIZE(receiver->levels); i++)
        receiver->levels[i].fd = -1;

    int result = receive_all(receiver);
    for (size_t i = 0; i < ARRAY_SIZE(receiver->levels); i++)
        close_fd(&receiver->levels[i].fd);
    inode_table_free(&receiver->made);
    if (result < 0)
        wire_make_printable(err);
    return result;
}
