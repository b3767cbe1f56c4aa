#include "base/io.h"
#include "guest/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#define PERMISSION_BITS 0777
#define MODE_BITS       07777
#define FREE_ENTRIES    1024
#define ENTRY_BYTES     4096
#define PARENT_MODE     0755

struct attributes {
    mode_t mode;
    uint64_t mtime_ns;
};

struct level {
    int fd;
    bool is_new; /* A directory that was already there keeps its attributes. */
    struct attributes attributes;
};

struct receiver {
    struct wire_link *link;
    const struct tree_target *target;
    struct copy_totals *totals;
    struct error *err;
    struct frame frame;
    /* The node at hand is `name` in levels[depth]. The top node's parent is levels[0]. */
    struct level levels[TREE_DEPTH_MAX + 1];
    unsigned depth;
    char name[NAME_MAX + 1];
    char draft[NAME_MAX + 1]; /* Its name until it is complete. */
    struct tree_trail trail;
    char storage[WIRE_FRAME_BYTES];
};

static int cannot_write(struct receiver *receiver)
{
    return error_host(receiver->err, "cannot write %s: %m", receiver->trail.text);
}

static int malformed(struct receiver *receiver, const char *what)
{
    return wire_blame(receiver->link, WIRE_PEER,
                      error_host(receiver->err, "the files that came are malformed: %s", what));
}

static int next_frame(struct receiver *receiver)
{
    if (wire_receive(receiver->link, receiver->storage, &receiver->frame, receiver->err) < 0)
        return -1;
    if (receiver->frame.type == FRAME_ERROR)
        return wire_blame(receiver->link, WIRE_PEER, frame_error(&receiver->frame, receiver->err));
    return 0;
}

static int parent_fd(const struct receiver *receiver)
{
    return receiver->levels[receiver->depth].fd;
}

/* Only the top node may be named ".", and only by the caller. */
static int set_name(struct receiver *receiver, const char *name)
{
    if (!name || !*name || strlen(name) > NAME_MAX || strchr(name, '/') ||
        strcmp(name, "..") == 0 || (strcmp(name, ".") == 0 && receiver->depth > 0))
        return error_host(receiver->err, "\"%.255s\" cannot be the name of a file",
                          name ? name : "");
    memcpy(receiver->name, name, strlen(name) + 1);
    return 0;
}

static struct attributes read_attributes(const struct receiver *receiver)
{
    mode_t allowed = receiver->target->trusted ? MODE_BITS : PERMISSION_BITS;

    return (struct attributes){(mode_t)frame_number(&receiver->frame, "mode", 0) & allowed,
                               frame_number(&receiver->frame, "mtime_ns", 0)};
}

static int apply_attributes(struct receiver *receiver, int fd, struct attributes attributes)
{
    const struct tree_target *target = receiver->target;
    struct timespec times[2] = {
        {.tv_nsec = UTIME_OMIT},
        {(time_t)(attributes.mtime_ns / NS_PER_S), (long)(attributes.mtime_ns % NS_PER_S)},
    };
    struct stat status;

    if (target->trusted) {
        if (fchown(fd, target->owner.uid, target->owner.gid) < 0 || fchmod(fd, attributes.mode) < 0)
            return cannot_write(receiver);
    } else if (fstat(fd, &status) == 0 && (status.st_mode & S_IRWXU & ~attributes.mode)) {
        /* A directory was made writable so that it could be filled. */
        (void)fchmod(fd, status.st_mode & MODE_BITS & (attributes.mode | ~(mode_t)S_IRWXU));
    }
    /* Some file systems keep no times, and the content is worth more. */
    (void)futimens(fd, times);
    return 0;
}

/* A file or link that is in the way is replaced, never written through. */
static int choose_draft(struct receiver *receiver)
{
    struct stat status;
    uint64_t nonce;

    if (fstatat(parent_fd(receiver), receiver->name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        memcpy(receiver->draft, receiver->name, sizeof(receiver->draft));
        return 0;
    }
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return error_host(receiver->err, "cannot replace %s, which is a %s", receiver->trail.text,
                          S_ISDIR(status.st_mode) ? "directory" : "special file");
    if (getrandom(&nonce, sizeof(nonce), 0) < 0)
        return cannot_write(receiver);
    (void)snprintf(receiver->draft, sizeof(receiver->draft), ".thimble-%016" PRIx64, nonce);
    return 0;
}

/* Gives the draft its name if `result` is success, and otherwise removes it. */
static int settle_draft(struct receiver *receiver, int result)
{
    int parent = parent_fd(receiver);

    if (result == 0 && strcmp(receiver->draft, receiver->name) != 0 &&
        renameat(parent, receiver->draft, parent, receiver->name) < 0)
        result = cannot_write(receiver);
    if (result < 0)
        unlinkat(parent, receiver->draft, 0);
    return result;
}

static int receive_content(struct receiver *receiver, int fd, uint64_t left)
{
    const struct frame *frame = &receiver->frame;

    for (; left > 0; left -= frame->length) {
        if (next_frame(receiver) < 0)
            return -1;
        if (frame->type != FRAME_DATA || frame->length == 0 || frame->length > left)
            return malformed(receiver, "a file's content does not match its size");
        if (write_full(fd, frame->payload, frame->length) < 0)
            return cannot_write(receiver);
        receiver->totals->bytes += frame->length;
    }
    return 0;
}

/* Directories, links and the ends of small files take blocks too, once there are many. */
static int check_room(struct receiver *receiver, uint64_t size_bytes)
{
    const struct copy_totals *totals = receiver->totals;
    uint64_t charged = totals->entries - min_u64(totals->entries, FREE_ENTRIES);

    if (!range_fits(totals->bytes + charged * ENTRY_BYTES, size_bytes, receiver->target->max_bytes))
        return error_config(receiver->err,
                            "the copy would pass its limit of %" PRIu64 " bytes at %s",
                            receiver->target->max_bytes, receiver->trail.text);
    return 0;
}

static int receive_file(struct receiver *receiver)
{
    struct attributes attributes = read_attributes(receiver);
    uint64_t size_bytes = frame_number(&receiver->frame, "size", 0);

    if (check_room(receiver, size_bytes) < 0 || choose_draft(receiver) < 0)
        return -1;
    AUTO_CLOSE int fd =
        openat(parent_fd(receiver), receiver->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
               attributes.mode & PERMISSION_BITS);
    if (fd < 0)
        return cannot_write(receiver);

    int result = receive_content(receiver, fd, size_bytes);
    if (result == 0)
        result = apply_attributes(receiver, fd, attributes);
    return settle_draft(receiver, result);
}

static int receive_symlink(struct receiver *receiver)
{
    const char *destination = frame_text(&receiver->frame, "target");
    const struct tree_target *target = receiver->target;

    if (!destination || receiver->depth == 0)
        return malformed(receiver, "a symbolic link has no target, or is at the top");
    if (choose_draft(receiver) < 0)
        return -1;
    if (symlinkat(destination, parent_fd(receiver), receiver->draft) < 0)
        return cannot_write(receiver);
    if (target->trusted && fchownat(parent_fd(receiver), receiver->draft, target->owner.uid,
                                    target->owner.gid, AT_SYMLINK_NOFOLLOW) < 0)
        return settle_draft(receiver, cannot_write(receiver));
    return settle_draft(receiver, 0);
}

static int enter_directory(struct receiver *receiver)
{
    struct level level = {.attributes = read_attributes(receiver)};
    mode_t mode = (level.attributes.mode & PERMISSION_BITS) | S_IRWXU;
    int follow = receiver->target->trusted ? 0 : O_NOFOLLOW;

    if (receiver->depth == TREE_DEPTH_MAX)
        return malformed(receiver, "directories nest too deeply");
    level.is_new = mkdirat(parent_fd(receiver), receiver->name, mode) == 0;
    if (!level.is_new && errno != EEXIST)
        return cannot_write(receiver);
    level.fd =
        openat(parent_fd(receiver), receiver->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | follow);
    if (level.fd < 0)
        return cannot_write(receiver);
    receiver->levels[++receiver->depth] = level;
    return 0;
}

static int leave_directory(struct receiver *receiver)
{
    struct level *level = &receiver->levels[receiver->depth--];
    int result = level->is_new ? apply_attributes(receiver, level->fd, level->attributes) : 0;

    close_fd(&level->fd);
    return result;
}

static int receive_node(struct receiver *receiver)
{
    if (++receiver->totals->entries > receiver->target->max_entries)
        return error_config(receiver->err, "the copy would pass its limit of %" PRIu64 " files",
                            receiver->target->max_entries);
    if (check_room(receiver, 0) < 0)
        return -1;
    switch (receiver->frame.type) {
    case FRAME_FILE:
        return receive_file(receiver);
    case FRAME_SYMLINK:
        return receive_symlink(receiver);
    case FRAME_DIRECTORY:
        return enter_directory(receiver);
    default:
        return malformed(receiver, "a frame is out of place");
    }
}

static int open_parent(struct receiver *receiver, const char *parent, const char *name)
{
    const struct tree_target *target = receiver->target;

    if (make_directories(parent, PARENT_MODE, target->trusted ? target->owner : OWNER_UNCHANGED) <
        0)
        return cannot_write(receiver);
    receiver->levels[0].fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (receiver->levels[0].fd < 0)
        return cannot_write(receiver);
    return set_name(receiver, name);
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
    const struct tree_target *target = receiver->target;
    const char *path = target->path;
    struct stat status;

    if (!*path)
        return error_config(receiver->err, "the destination of a copy is empty");
    tree_trail_set(&receiver->trail, 0, path);
    /* An earlier copy may have left this link, pointing wherever its sender chose. */
    if (!target->trusted && names_link(path))
        return error_config(receiver->err,
                            "%s is a symbolic link: remove it, or name what it points to", path);
    if ((stat(path, &status) == 0 && S_ISDIR(status.st_mode)) ||
        (path[strlen(path) - 1] == '/' && receiver->frame.type == FRAME_FILE)) {
        tree_trail_set(&receiver->trail, 1, target->name);
        receiver->trail.lengths[0] = receiver->trail.lengths[1];
        return open_parent(receiver, path, target->name);
    }

    AUTO_FREE char *for_parent = strdup(path);
    AUTO_FREE char *for_name = strdup(path);
    if (!for_parent || !for_name)
        return cannot_write(receiver);
    return open_parent(receiver, dirname(for_parent), basename(for_name));
}

static int receive_next(struct receiver *receiver)
{
    if (next_frame(receiver) < 0)
        return -1;
    if (receiver->frame.type == FRAME_LEAVE)
        return leave_directory(receiver);
    if (set_name(receiver, frame_text(&receiver->frame, "name")) < 0)
        return wire_blame(receiver->link, WIRE_PEER, -1);
    tree_trail_set(&receiver->trail, receiver->depth, receiver->name);
    return receive_node(receiver);
}

static int receive_all(struct receiver *receiver)
{
    if (next_frame(receiver) < 0 || place_top(receiver) < 0 || receive_node(receiver) < 0)
        return -1;
    while (receiver->depth > 0) {
        if (receive_next(receiver) < 0)
            return -1;
    }
    if (next_frame(receiver) < 0)
        return -1;
    if (receiver->frame.type != FRAME_TREE_END)
        return malformed(receiver, "there is more than one top");
    receiver->totals->skipped = frame_number(&receiver->frame, "skipped", 0);
    return 0;
}

int tree_receive(struct wire_link *link, const struct tree_target *target,
                 struct copy_totals *totals, struct error *err)
{
    AUTO_FREE struct receiver *receiver = calloc(1, sizeof(*receiver));

    if (!receiver)
        return error_host(err, "cannot copy to %s: %m", target->path);
    *totals = (struct copy_totals){0};
    receiver->link = link;
    receiver->target = target;
    receiver->totals = totals;
    receiver->err = err;
    receiver->levels[0].fd = -1;

    int result = receive_all(receiver);
    for (unsigned depth = 0; depth <= receiver->depth; depth++)
        close_fd(&receiver->levels[depth].fd);
    if (result < 0)
        wire_make_printable(err);
    return result;
}
