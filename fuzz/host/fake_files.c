/* The disk, and the socket pair that carries its descriptors. */
#include "fuzz/host/fake_internal.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define MESSAGE_MAX_BYTES 256
#define MESSAGE_FILES_MAX 4

static struct {
    uint8_t body[MESSAGE_MAX_BYTES];
    size_t body_bytes, file_count;
    struct host_file files[MESSAGE_FILES_MAX];
} message;

const uint8_t *host_disk_pattern(uint64_t offset)
{
    static uint8_t pattern[HOST_DISK_MAX_BYTES];

    for (size_t i = pattern[0] ? 0 : sizeof(pattern); i > 0; i--)
        pattern[i - 1] = 1 | i * UINT64_C(0x9e3779b97f4a7c15) >> 56;
    return pattern + offset;
}

static int disk_ioctl(struct host_fd *fd, unsigned long request, void *argument)
{
    if (request != BLKSSZGET || host_set_up_fails())
        return host_fail(ENOTTY);
    *(int *)argument = (int)fd->file.disk.block_bytes;
    return 0;
}

static int open_disk(struct host_file file)
{
    struct host_fd *fd = host_open(HOST_FILE);

    fd->file = file;
    fd->ioctl = disk_ioctl;
    return fd->number;
}

WRAP(int, open, const char *path, int flags, mode_t mode)
{
    if (!host_active)
        return __real_open(path, flags, mode);
    if (host_set_up_fails())
        return -1;
    if (strcmp(path, HOST_TAP_PATH) == 0)
        return host_open_tap();
    if (strcmp(path, HOST_DISK_PATH) == 0) {
        require(!host.disk.read_only || (flags & O_ACCMODE) == O_RDONLY,
                "a read-only disk was opened for writing");
        return open_disk((struct host_file){host.disk, flags});
    }

    struct host_fd *fd = host_open_stream();
    fd->file.flags = flags;
    return fd->number;
}

WRAP(int, unlink, const char *path)
{
    return host_active ? 0 : __real_unlink(path);
}

WRAP(int, statx, int number, const char *path, int flags, unsigned mask, struct statx *facts)
{
    const struct host_fd *fd = host_find(number);

    if (!fd)
        return __real_statx(number, path, flags, mask, facts);

    const struct host_disk *disk = &fd->file.disk;
    *facts = (struct statx){.stx_mask = disk->tells_alignment ? mask : mask & ~STATX_DIOALIGN,
                            .stx_mode = disk->type,
                            .stx_ino = disk->inode,
                            .stx_dio_offset_align = disk->block_bytes};
    /* Somebody has replaced the file. */
    if (mask & STATX_INO)
        facts->stx_ino += host_fate(HOST_SYNC, ESTALE) != 0;
    return host_set_up_fails() ? -1 : 0;
}

WRAP(int, flock, int number, int operation)
{
    (void)number, (void)operation;
    return host_set_up_fails() ? -1 : 0;
}

WRAP(off_t, lseek, int number, off_t offset, int whence)
{
    const struct host_fd *fd = host_find(number);

    if (!fd)
        return __real_lseek(number, offset, whence);
    return host_set_up_fails() ? -1 : (off_t)fd->file.disk.size_bytes;
}

WRAP(ssize_t, fgetxattr, int number, const char *name, void *value, size_t length)
{
    const struct host_disk *disk = &host_find(number)->file.disk;

    (void)name;
    memcpy(value, &disk->size_bytes, min_u64(length, sizeof(disk->size_bytes)));
    return disk->marked_raw ? (ssize_t)sizeof(disk->size_bytes) : host_fail(ENODATA);
}

WRAP(int, fsetxattr, int number, const char *name, const void *value, size_t length, int flags)
{
    (void)name, (void)value, (void)length, (void)flags;
    require(!host_find(number)->file.disk.read_only, "a read-only disk was changed");
    return 0;
}

/* How much the call may move, or -1. */
static ssize_t allowance(const struct host_file *file, enum host_call call,
                         const struct iovec *parts, int count, uint64_t offset)
{
    uint64_t block_bytes = file->flags & O_DIRECT ? file->disk.block_bytes : 1;
    size_t length = host_parts_bytes(parts, count);
    int fate = host_fate(call, HOST_SHORT, EINTR, EIO, ENOSPC);

    for (int i = 0; i < count; i++)
        offset |= (uintptr_t)parts[i].iov_base | parts[i].iov_len;
    if (offset % block_bytes != 0)
        return host_fail(EINVAL);
    if (fate == HOST_SHORT)
        return (ssize_t)min_u64(length, align_up(1 + host.plans[call].short_bytes, block_bytes));
    return fate == 0 ? (ssize_t)length : -1;
}

ssize_t host_file_read(const struct host_file *file, const struct iovec *parts, int count,
                       uint64_t offset)
{
    uint64_t end = file->disk.size_bytes - min_u64(host.disk_cut_bytes, file->disk.size_bytes);
    ssize_t length = allowance(file, HOST_READ, parts, count, offset);

    require(offset <= file->disk.size_bytes, "a read lies outside the disk");
    if (length < 0)
        return -1;
    length = (ssize_t)min_u64(length, end - min_u64(offset, end));
    host_scatter(parts, 0, host_disk_pattern(offset), 0, length);
    host_scatter(parts, 0, host.disk_start, 0, min_u64(length, host.disk_start_bytes));
    return length;
}

static void require_writable(const struct host_file *file, uint64_t offset, uint64_t length)
{
    require(!file->disk.read_only, "a read-only disk was changed");
    require(range_fits(offset, length, file->disk.size_bytes), "a write lies outside the disk");
}

ssize_t host_file_write(const struct host_file *file, const struct iovec *parts, int count,
                        uint64_t offset)
{
    require_writable(file, offset, host_parts_bytes(parts, count));

    ssize_t length = allowance(file, HOST_WRITE, parts, count, offset);
    if (length < 0)
        return -1;

    const uint8_t *data = host_gather(parts, length), *pattern = host_disk_pattern(offset);
    uint8_t stray_bits = 0;
    if (!host.disk_takes_anything && memcmp(data, pattern, length) != 0) {
        /* A sample, for speed. */
        for (ssize_t i = 0; i < length; i += 61)
            stray_bits |= data[i] ? data[i] ^ pattern[i] : 0;
    }
    require(stray_bits == 0, "bytes were written to the wrong place on the disk");
    return length;
}

int host_file_sync(void)
{
    return host_fate(HOST_SYNC, EIO, EINTR) ? -1 : 0;
}

int host_file_allocate(const struct host_file *file, int mode, uint64_t offset, uint64_t length)
{
    (void)mode;
    require_writable(file, offset, length);
    if (host.disk_cannot_allocate)
        return host_fail(EOPNOTSUPP);
    return host_fate(HOST_SYNC, EOPNOTSUPP, EINVAL, ENOSPC, EINTR) ? -1 : 0;
}

WRAP(ssize_t, preadv, int number, const struct iovec *parts, int count, off_t offset)
{
    return host_file_read(&host_find(number)->file, parts, count, offset);
}

WRAP(ssize_t, pwritev, int number, const struct iovec *parts, int count, off_t offset)
{
    return host_file_write(&host_find(number)->file, parts, count, offset);
}

WRAP(int, fdatasync, int number)
{
    (void)number;
    return host_file_sync();
}

WRAP(int, fallocate, int number, int mode, off_t offset, off_t length)
{
    return host_file_allocate(&host_find(number)->file, mode, offset, length);
}

WRAP(int, socketpair, int domain, int type, int protocol, int pair[2])
{
    (void)domain, (void)type, (void)protocol;
    if (host_set_up_fails())
        return -1;
    pair[0] = host_open(HOST_PLAIN)->number;
    pair[1] = host_open(HOST_PLAIN)->number;
    return 0;
}

WRAP(ssize_t, sendmsg, int number, const struct msghdr *header, int flags)
{
    const struct cmsghdr *rights = CMSG_FIRSTHDR(header);
    const int *numbers = (const int *)CMSG_DATA(rights);

    (void)number, (void)flags;
    if (host_set_up_fails())
        return -1;
    message.body_bytes = header->msg_iov->iov_len;
    memcpy(message.body, header->msg_iov->iov_base, message.body_bytes);
    message.file_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t i = 0; i < message.file_count; i++)
        message.files[i] = host_find(numbers[i])->file;
    return (ssize_t)message.body_bytes;
}

WRAP(ssize_t, recvmsg, int number, struct msghdr *header, int flags)
{
    struct cmsghdr *rights = CMSG_FIRSTHDR(header);
    int fate = host_fate(HOST_CONNECT, HOST_SHORT, ENOMEM);
    size_t count = fate ? min_u64(host.plans[HOST_CONNECT].short_bytes, message.file_count - 1)
                        : message.file_count;

    (void)number, (void)flags;
    if (fate > 0)
        return -1;
    memcpy(header->msg_iov->iov_base, message.body, message.body_bytes);
    for (size_t i = 0; i < count; i++)
        ((int *)CMSG_DATA(rights))[i] = open_disk(message.files[i]);
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    header->msg_controllen = count > 0 ? rights->cmsg_len : 0;
    header->msg_flags = fate ? MSG_CTRUNC : 0;
    return (ssize_t)message.body_bytes;
}
