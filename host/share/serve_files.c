/* The requests that open, read and write. A write is done before it is answered. */
#include "base/io.h"
#include "host/common/versions.h"
#include "host/share/operation.h"

#include <fcntl.h>
#include <sys/uio.h>

/* Times are coarse: a file that changed more lately than this could change again unnoticed. */
#define SETTLED_NS (2 * NS_PER_S)

#define FALLOCATE_MODES (FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)

static bool has_room(const struct share_host *host, const struct share_node *node)
{
    return host->handles_left > 0 && (!node || !S_ISDIR(node->type) || host->listings_left > 0);
}

/* Takes over `fd`. */
static int answer_handle(struct operation *operation, struct share_node *node, int fd,
                         uint32_t flags, bool keeps_cache)
{
    struct share_handle *handle = handle_create(operation->share, 0, node, fd, flags & O_ACCMODE);

    if (!handle)
        return -ENFILE;

    struct fuse_open_out out = {handle->id, keeps_cache ? FOPEN_KEEP_CACHE : 0};
    return answer_add(operation, &out, sizeof(out));
}

/* So `thimble apply` knows that a change of the guest's was made to this version. */
static void note_version(struct served *share, const struct stat *status, uint64_t version)
{
    struct share_host *host = share->host;

    if (share->mode != SHARE_OVERLAY || changed_ns(status) < share->since_ns ||
        !S_ISREG(status->st_mode) || host->versions_left == 0)
        return;
    host->versions_left--;
    versions_add(host->versions_fd, version, 0);
}

/*
 * The guest would read a file only up to the size that it has cached. After ESTALE its kernel asks
 * for that again and repeats the open, but only once.
 */
static bool must_send_back(const struct operation *operation, const struct stat *status)
{
    struct served *share = operation->share;
    uint32_t thread = operation->header.pid;
    off_t told_bytes = operation->node->told_bytes;

    for (size_t i = 0; i < SHARE_SENT_BACK_MAX; i++) {
        if (share->sent_back[i] == thread) {
            share->sent_back[i] = 0;
            return false;
        }
    }
    if (!S_ISREG(status->st_mode) || told_bytes < 0 || told_bytes == status->st_size ||
        operation->in.open.flags & O_TRUNC || thread == 0)
        return false;
    share->sent_back[share->next_sent_back++ % SHARE_SENT_BACK_MAX] = thread;
    return true;
}

int serve_open(struct operation *operation)
{
    struct share_node *node = operation->node;
    uint32_t flags = operation->in.open.flags;
    struct stat status;

    if (!has_room(operation->share->host, node))
        return -ENFILE;

    int fd = place_open(operation->share, node, flags, &status);
    if (fd < 0)
        return fd;
    if (must_send_back(operation, &status)) {
        close(fd);
        return -ESTALE;
    }

    uint64_t version = version_key(&status);
    bool is_cached = S_ISREG(node->type) && version == node->opened_version;
    if (!is_cached)
        note_version(operation->share, &status, version);
    if (flags & O_TRUNC) {
        report_change(operation->share, "write", node, NULL, NULL);
        node->told_bytes = -1;
    }
    node->opened_version =
        changed_ns(&status) + SETTLED_NS < clock_ns(CLOCK_REALTIME_COARSE) ? version : 0;
    return answer_handle(operation, node, fd, flags, is_cached);
}

/* If the host has made the file meanwhile, ESTALE has the guest look it up and open it. */
int serve_create(struct operation *operation)
{
    const struct fuse_create_in *in = &operation->in.create;
    struct served *share = operation->share;
    AUTO_ENTRY struct place_entry entry;
    struct share_node *node;
    int result = place_find_entry(share, operation->node, operation->names[0], PLACE_WRITE, &entry);

    if (result < 0 || !has_room(share->host, NULL) || share->host->nodes_left == 0)
        return result < 0 ? result : -ENFILE;

    AUTO_CLOSE int fd = openat(entry.folder.fd, entry.name,
                               (int)(in->flags & O_ACCMODE) | O_CREAT | O_EXCL | O_CLOEXEC,
                               safe_mode(in->mode, S_IFREG));
    if (fd >= 0)
        give_to_maker(operation, &entry);
    if (fd < 0 || fstat(fd, &entry.status) < 0)
        return errno == EEXIST && !(in->flags & O_EXCL) ? -ESTALE : -errno;
    report_change(share, "create", entry.parent, entry.name, NULL);
    if ((result = answer_entry(operation, entry.name, &entry.status, &node)) < 0)
        return result;
    node->reported_ns = monotonic_ns();
    return answer_handle(operation, node, take_fd(&fd), in->flags, false);
}

int serve_release(struct operation *operation)
{
    handle_destroy(operation->share, operation->handle);
    return 0;
}

int serve_read(struct operation *operation)
{
    const struct fuse_read_in *in = &operation->in.read;

    if (in->size > SHARE_TRANSFER_BYTES || !range_fits(in->offset, in->size, INT64_MAX))
        return -EINVAL;

    ssize_t length = pread_full(operation->handle->fd, operation->answer, in->size, in->offset);
    if (length < 0)
        return -errno;
    operation->answer_bytes = (size_t)length;
    return 0;
}

static void note_write(struct operation *operation)
{
    if (!operation->handle->has_written)
        report_change(operation->share, "write", operation->node, NULL, NULL);
    operation->handle->has_written = true;
    operation->node->told_bytes = -1;
}

/* The host decides where the end is, since it or another guest may be appending too. */
int serve_write(struct operation *operation)
{
    const struct fuse_write_in *in = &operation->in.write;
    bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    struct fuse_write_out out = {0};

    if (in->size != operation->data_bytes || !range_fits(in->offset, in->size, INT64_MAX))
        return -EINVAL;
    while (out.size < in->size) {
        struct iovec rest = {(uint8_t *)operation->data + out.size, in->size - out.size};
        ssize_t length = pwritev2(operation->handle->fd, &rest, 1, (off_t)(in->offset + out.size),
                                  appends ? RWF_APPEND : 0);

        /* The guest ignores a short count when it writes out a mapped page. */
        if (length <= 0 && (out.size == 0 || in->write_flags & FUSE_WRITE_CACHE))
            return length < 0 ? -errno : -EIO;
        if (length <= 0)
            break;
        out.size += (uint32_t)length;
        note_write(operation);
    }
    return answer_add(operation, &out, sizeof(out));
}

int serve_fsync(struct operation *operation)
{
    int fd = operation->handle->fd;

    return or_errno(operation->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd)
                                                                           : fsync(fd));
}

int serve_fallocate(struct operation *operation)
{
    const struct fuse_fallocate_in *in = &operation->in.fallocate;

    if (in->mode & ~(uint32_t)FALLOCATE_MODES)
        return -EOPNOTSUPP;
    if (fallocate(operation->handle->fd, (int)in->mode, (off_t)in->offset, (off_t)in->length) < 0)
        return -errno;
    note_write(operation);
    return 0;
}

int serve_lseek(struct operation *operation)
{
    const struct fuse_lseek_in *in = &operation->in.lseek;

    if ((in->whence != SEEK_DATA && in->whence != SEEK_HOLE) || operation->handle->listing)
        return -EINVAL;

    off_t offset = lseek(operation->handle->fd, (off_t)in->offset, (int)in->whence);
    struct fuse_lseek_out out = {(uint64_t)offset};
    return offset < 0 ? -errno : answer_add(operation, &out, sizeof(out));
}
