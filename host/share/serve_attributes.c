/* The requests about a file's size, owner, mode and times. */
#include "host/share/operation.h"

#include <fcntl.h>
#include <sys/statfs.h>

#define TIME_FIELDS (FATTR_ATIME | FATTR_MTIME)

mode_t safe_mode(uint32_t mode, mode_t type)
{
    return mode & (S_ISDIR(type) ? ALLPERMS & ~S_ISUID : ACCESSPERMS | S_ISVTX);
}

/* A file system that has no owners, or takes root for nobody, refuses; the file is still of use. */
void give_to_maker(const struct operation *operation, const struct place_entry *entry)
{
    gid_t gid = entry->folder.status.st_mode & S_ISGID ? (gid_t)-1 : operation->header.gid;

    if (operation->share->host->is_pod)
        (void)!fchownat(entry->folder.fd, entry->name, operation->header.uid, gid,
                        AT_SYMLINK_NOFOLLOW);
}

/* The folder around a shared file is made up. */
static struct stat wrapper_status(const struct served *share)
{
    return (struct stat){.st_dev = share->root->identity.device,
                         .st_ino = ~share->root->identity.inode,
                         .st_mode = S_IFDIR | S_IRWXU,
                         .st_nlink = 2};
}

/* A file that is open needs no path, and may have none. */
int serve_getattr(struct operation *operation)
{
    struct served *share = operation->share;
    const struct share_handle *handle = LIST_FIRST(&operation->node->handles);
    AUTO_PLACE struct place place = {.fd = -1};
    int result = 0;

    if (share->is_file && operation->node == share->root)
        place.status = wrapper_status(share);
    else
        result = handle ? or_errno(fstat(handle->fd, &place.status))
                        : place_find(share, operation->node, PLACE_READ, &place);
    return result < 0 ? result : answer_attributes(operation, &place.status);
}

static const struct share_handle *writable_handle(const struct share_node *node)
{
    const struct share_handle *handle = LIST_FIRST(&node->handles);

    while (handle && !handle->is_writable)
        handle = LIST_NEXT(handle, of_node);
    return handle;
}

static struct timespec new_time(uint32_t valid, uint32_t given, uint32_t now, uint64_t seconds,
                                uint32_t nanoseconds)
{
    if (valid & now)
        return (struct timespec){.tv_nsec = UTIME_NOW};
    return (struct timespec){(time_t)seconds, valid & given ? (long)nanoseconds : UTIME_OMIT};
}

static int set_size(const struct served *share, int fd, bool is_open, uint64_t size_bytes)
{
    AUTO_CLOSE int opened_fd = is_open ? -1 : place_reopen(share, fd, O_WRONLY);

    if (!is_open && opened_fd < 0)
        return opened_fd;
    return or_errno(ftruncate(is_open ? fd : opened_fd, (off_t)size_bytes));
}

/*
 * Only a member of a folder's group can make it set-group-ID, so it has the helper's for a moment.
 * CAP_FSETID would do too, but then the guest could write to a set-user-ID program and leave it so.
 */
static int set_mode(const struct served *share, int fd, mode_t mode)
{
    struct stat before;
    bool is_lent = share->host->is_pod && mode & S_ISGID && fstat(fd, &before) == 0 &&
                   fchownat(fd, "", (uid_t)-1, share->host->gid, AT_EMPTY_PATH) == 0;
    int result = or_errno(fchmodat(share->host->own_fds_fd, place_name(fd).text, mode, 0));

    if (is_lent && fchownat(fd, "", (uid_t)-1, before.st_gid, AT_EMPTY_PATH) < 0)
        return -errno;
    return result;
}

/*
 * But for a pod, the owner stays the host's user. That is no error, or `tar x` and `cp -a` would
 * fail for root.
 */
static int set_attributes(const struct operation *operation, int fd, bool is_open)
{
    const struct fuse_setattr_in *in = &operation->in.setattr;
    mode_t type = operation->node->type;
    struct timespec times[] = {
        new_time(in->valid, FATTR_ATIME, FATTR_ATIME_NOW, in->atime, in->atimensec),
        new_time(in->valid, FATTR_MTIME, FATTR_MTIME_NOW, in->mtime, in->mtimensec),
    };
    int result = 0;

    if (S_ISCHR(type) || S_ISBLK(type) || (S_ISLNK(type) && in->valid & FATTR_MODE))
        return -EPERM;
    if (in->valid & FATTR_SIZE)
        result = S_ISREG(type) ? set_size(operation->share, fd, is_open, in->size) : -EINVAL;
    if (result == 0 && in->valid & (FATTR_UID | FATTR_GID) && operation->share->host->is_pod)
        result = or_errno(fchownat(fd, "", in->valid & FATTR_UID ? in->uid : (uid_t)-1,
                                   in->valid & FATTR_GID ? in->gid : (gid_t)-1, AT_EMPTY_PATH));
    if (result == 0 && in->valid & FATTR_MODE)
        result = set_mode(operation->share, fd, safe_mode(in->mode, type));
    if (result == 0 && in->valid & TIME_FIELDS)
        result = or_errno(utimensat(fd, "", times, AT_EMPTY_PATH));
    return result;
}

int serve_setattr(struct operation *operation)
{
    const struct share_handle *handle = writable_handle(operation->node);
    uint32_t valid = operation->in.setattr.valid;
    AUTO_PLACE struct place place = {.fd = -1};
    int result = handle ? 0 : place_find(operation->share, operation->node, PLACE_WRITE, &place);
    int fd = handle ? handle->fd : place.fd;

    if (result == 0)
        result = set_attributes(operation, fd, handle != NULL);
    if (result == 0)
        result = or_errno(fstat(fd, &place.status));
    if (result < 0)
        return result;
    if (valid & (FATTR_SIZE | FATTR_MODE | TIME_FIELDS))
        report_change(operation->share, valid & FATTR_SIZE ? "write" : "attributes",
                      operation->node, NULL, NULL);
    return answer_attributes(operation, &place.status);
}

int serve_statfs(struct operation *operation)
{
    struct served *share = operation->share;
    struct share_node *node = id_table_find(&share->nodes, operation->header.nodeid);
    AUTO_PLACE struct place place = {.fd = -1};
    struct statfs system;

    /* Each of a pod's volumes may be on a file system of its own. */
    bool is_found = share->host->is_pod && node && !place_find(share, node, PLACE_READ, &place);
    if (fstatfs(is_found ? place.fd : share->top_fd, &system) < 0)
        return -errno;

    struct fuse_statfs_out out = {{
        .blocks = system.f_blocks,
        .bfree = system.f_bfree,
        .bavail = system.f_bavail,
        .files = system.f_files,
        .ffree = system.f_ffree,
        .bsize = (uint32_t)system.f_bsize,
        .namelen = (uint32_t)system.f_namelen,
        .frsize = (uint32_t)system.f_frsize,
    }};
    return answer_add(operation, &out, sizeof(out));
}
