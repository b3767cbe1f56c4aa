#include "base/io.h"
#include "guest/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

struct sender {
    struct wire_link *link;
    struct copy_totals *totals;
    struct error *err;
    struct wire_buffer frames;
    DIR *directories[TREE_DEPTH_MAX];
    unsigned depth;
    struct tree_trail trail;
    char chunk[WIRE_FRAME_BYTES];
};

static int cannot_read(struct sender *sender)
{
    return error_host(sender->err, "cannot read %s: %m", sender->trail.text);
}

static bool receiver_has_answered(const struct sender *sender)
{
    struct pollfd watched = {.fd = sender->link->fd, .events = POLLIN};

    return poll(&watched, 1, 0) > 0;
}

static int flush(struct sender *sender)
{
    struct frame answer;

    if (!receiver_has_answered(sender)) {
        if (wire_send(sender->link, &sender->frames, sender->err) == 0)
            return 0;
        if (sender->link->failure == WIRE_TIMED_OUT || !receiver_has_answered(sender))
            return -1;
    }
    if (wire_receive(sender->link, sender->chunk, &answer, sender->err) < 0)
        return -1;
    return wire_blame(sender->link, WIRE_PEER, frame_error(&answer, sender->err));
}

/* Small nodes travel together. */
static int flush_if_full(struct sender *sender)
{
    bool is_full = sender->frames.length >= FRAME_DATA_MAX_BYTES || sender->frames.failed;

    return is_full ? flush(sender) : 0;
}

static void begin_node(struct sender *sender, enum frame_type type, const char *name,
                       const struct stat *status)
{
    uint64_t seconds = status->st_mtim.tv_sec > 0 ? (uint64_t)status->st_mtim.tv_sec : 0;

    wire_begin(&sender->frames, type);
    wire_add_text(&sender->frames, "name", sender->depth > 0 ? name : ".");
    wire_add_number(&sender->frames, "mode", status->st_mode & ~(mode_t)S_IFMT);
    wire_add_number(&sender->frames, "mtime_ns",
                    seconds * NS_PER_S + (uint64_t)status->st_mtim.tv_nsec);
    sender->totals->entries++;
}

static int send_file(struct sender *sender, int fd, const char *name, const struct stat *status)
{
    /* The files of /proc and /sys misstate their size, so a short one is measured by reading it. */
    ssize_t got = read_full(fd, sender->chunk, FRAME_DATA_MAX_BYTES);
    if (got < 0)
        return cannot_read(sender);
    uint64_t left = (uint64_t)got;
    if (left == FRAME_DATA_MAX_BYTES)
        left = max_u64(left, (uint64_t)status->st_size);

    begin_node(sender, FRAME_FILE, name, status);
    wire_add_number(&sender->frames, "size", left);
    while (left > 0) {
        if (got == 0)
            return error_host(sender->err, "%s shrank while it was copied", sender->trail.text);
        wire_begin(&sender->frames, FRAME_DATA);
        wire_add_bytes(&sender->frames, sender->chunk, (size_t)got);
        sender->totals->bytes += (uint64_t)got;
        left -= (uint64_t)got;
        if (flush_if_full(sender) < 0)
            return -1;
        got = read_full(fd, sender->chunk, min_u64(left, FRAME_DATA_MAX_BYTES));
        if (got < 0)
            return cannot_read(sender);
    }
    return 0;
}

static int send_symlink(struct sender *sender, int parent, const char *name,
                        const struct stat *status)
{
    ssize_t length = readlinkat(parent, name, sender->chunk, PATH_MAX);

    if (length < 0)
        return cannot_read(sender);
    sender->chunk[length] = '\0';
    begin_node(sender, FRAME_SYMLINK, name, status);
    wire_add_text(&sender->frames, "target", sender->chunk);
    return 0;
}

static int enter_directory(struct sender *sender, int *fd, const char *name,
                           const struct stat *status)
{
    if (sender->depth == TREE_DEPTH_MAX)
        return error_host(sender->err, "directories nest deeper than the limit of %d at %s",
                          TREE_DEPTH_MAX, sender->trail.text);
    DIR *directory = fdopendir(*fd);
    if (!directory)
        return cannot_read(sender);
    take_fd(fd);
    begin_node(sender, FRAME_DIRECTORY, name, status);
    sender->directories[sender->depth++] = directory;
    return 0;
}

static int send_node(struct sender *sender, int parent, const char *name)
{
    bool is_top = sender->depth == 0;
    struct stat status;

    tree_trail_set(&sender->trail, sender->depth, name);
    if (fstatat(parent, name, &status, is_top ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && !is_top ? 0 : cannot_read(sender);
    if (S_ISLNK(status.st_mode))
        return send_symlink(sender, parent, name, &status);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
        if (is_top)
            return error_config(sender->err, "%s is neither a file nor a directory", name);
        sender->totals->skipped++;
        return 0;
    }

    AUTO_CLOSE int fd =
        openat(parent, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (is_top ? 0 : O_NOFOLLOW));
    if (fd < 0)
        return cannot_read(sender);
    if (S_ISDIR(status.st_mode))
        return enter_directory(sender, &fd, name, &status);
    return send_file(sender, fd, name, &status);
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
        wire_begin(&sender->frames, FRAME_LEAVE);
        return 0;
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
        if (send_next(sender) < 0 || flush_if_full(sender) < 0)
            return -1;
    }
    wire_begin(&sender->frames, FRAME_TREE_END);
    wire_add_number(&sender->frames, "skipped", sender->totals->skipped);
    return flush(sender);
}

int tree_send(struct wire_link *link, const char *path, struct copy_totals *totals,
              struct error *err)
{
    AUTO_FREE struct sender *sender = calloc(1, sizeof(*sender));

    if (!sender)
        return error_host(err, "cannot copy %s: %m", path);
    *totals = (struct copy_totals){0};
    sender->link = link;
    sender->totals = totals;
    sender->err = err;

    int result = send_all(sender, path);
    while (sender->depth > 0)
        closedir(sender->directories[--sender->depth]);
    wire_buffer_free(&sender->frames);
    return result;
}
