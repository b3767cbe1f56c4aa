#include "devices/block/disk.h"

#include "base/file_facts.h"

#include <endian.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

/*
 * A guest can write any header, so content cannot tell its disk from a real qcow2 image. An image
 * that was once accepted for writing gets this attribute, which is out of the guest's reach.
 */
#define RAW_MARK "user.thimble.raw"

/* Big-endian. */
struct qcow2_header {
    char magic[4];
    uint32_t version;
    uint64_t backing_file_offset;
    uint32_t backing_file_size, cluster_bits;
    uint64_t size;
    uint32_t crypt_method, l1_size;
    uint64_t l1_table_offset, refcount_table_offset;
};

static bool is_qcow2(const struct qcow2_header *header, uint64_t size_bytes)
{
    uint32_t version = be32toh(header->version);
    uint32_t cluster_bits = be32toh(header->cluster_bits);
    uint64_t refcounts = be64toh(header->refcount_table_offset);

    return memcmp(header->magic, "QFI\xfb", sizeof(header->magic)) == 0 &&
           (version == 2 || version == 3) && cluster_bits >= 9 && cluster_bits <= 21 &&
           refcounts != 0 && refcounts % BIT(cluster_bits) == 0 && refcounts < size_bytes;
}

/* The mark holds the size: a guest cannot change that, and copying an image over the file does. */
static bool is_marked_raw(const struct disk *disk)
{
    uint64_t marked_bytes;

    return fgetxattr(disk->fds[DISK_DATA], RAW_MARK, &marked_bytes, sizeof(marked_bytes)) ==
               sizeof(marked_bytes) &&
           le64toh(marked_bytes) == disk->size_bytes;
}

static ssize_t read_start(const struct disk *disk, size_t length, struct qcow2_header *header)
{
    _Alignas(DISK_BLOCK_MAX_BYTES) uint8_t block[DISK_BLOCK_MAX_BYTES] = {0};
    ssize_t count = preadv(disk->fds[DISK_DATA], &(struct iovec){block, length}, 1, 0);

    memcpy(header, block, sizeof(*header));
    return count;
}

static int check_format(const struct disk *disk, const struct block_config *config,
                        struct error *err)
{
    struct qcow2_header header;
    uint64_t size_bytes = htole64(disk->size_bytes);

    /* A block device cannot be marked, and is hardly ever given a qcow2 image. */
    if (config->raw || disk->is_block_device || is_marked_raw(disk))
        return 0;
    if (read_start(disk, DISK_BLOCK_MAX_BYTES, &header) < 0)
        return error_config(err, "cannot read disk %s: %m", config->path);
    if (is_qcow2(&header, disk->size_bytes))
        return error_config(err,
                            "disk %.300s is a qcow2 image; convert it with `qemu-img convert -O "
                            "raw %.300s disk.raw`, or add `,raw` if it really is a raw disk",
                            config->path, config->path);
    /* Where the mark cannot be set, `,raw` remains. */
    if (!config->read_only)
        fsetxattr(disk->fds[DISK_DATA], RAW_MARK, &size_bytes, sizeof(size_bytes), 0);
    return 0;
}

static int open_failed(const struct block_config *config, struct error *err)
{
    const char *cure = "check the path";

    if (errno == EINVAL && config->direct)
        cure = "its file system has no direct I/O, so leave out `direct`";
    else if (errno == EBUSY)
        cure = "unmount it, or stop the guest that uses it";
    else if ((errno == EACCES || errno == EPERM || errno == EROFS) && !config->read_only)
        cure = "make it writable, or attach it read-only with `,ro`";
    else if (errno == EACCES)
        cure = "make it readable";
    return error_config(err, "cannot open disk %s: %m; %s", config->path, cure);
}

static int open_file(struct disk *disk, enum disk_file file, const struct block_config *config,
                     int flags, struct error *err)
{
    struct statx info;

    flags |= (config->read_only ? O_RDONLY : O_RDWR) | O_NOCTTY | O_CLOEXEC;
    disk->fds[file] = open(config->path, flags);
    if (disk->fds[file] < 0 || file_facts(disk->fds[file], "", &info, AT_EMPTY_PATH) < 0)
        return open_failed(config, err);
    if (!S_ISREG(info.stx_mode) && !S_ISBLK(info.stx_mode))
        return error_config(err, "disk %s is not a file or a block device; name a raw image",
                            config->path);

    dev_t device = makedev(info.stx_dev_major, info.stx_dev_minor);
    if (disk->inode != 0 && (disk->device != device || disk->inode != info.stx_ino))
        return error_config(err, "disk %s was replaced while it was being opened; try again",
                            config->path);
    disk->device = device;
    disk->inode = info.stx_ino;
    disk->is_block_device = S_ISBLK(info.stx_mode);
    return 0;
}

static int lock(struct disk *disk, const struct block_config *config, struct error *err)
{
    /* The kernel's own claim on a block device also keeps it from being mounted. */
    if (disk->is_block_device && !config->read_only) {
        close_fd(&disk->fds[DISK_LOCK]);
        if (open_file(disk, DISK_LOCK, config, O_EXCL, err) < 0)
            return -1;
    }
    if (flock(disk->fds[DISK_LOCK], (config->read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return error_host(err, "cannot lock disk %s: %m; move it to a file system with locks",
                          config->path);
    return error_config(err,
                        "disk %s is in use; stop the guest that has it, give each its own copy, "
                        "or attach it read-only (`,ro`) everywhere",
                        config->path);
}

static uint32_t direct_alignment(const struct disk *disk)
{
    int fd = disk->fds[DISK_DATA];
    int block_bytes;
    struct statx facts;

    if (disk->is_block_device && ioctl(fd, BLKSSZGET, &block_bytes) == 0)
        return block_bytes;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &facts) == 0 &&
        (facts.stx_mask & STATX_DIOALIGN))
        return max_u64(max_u64(facts.stx_dio_offset_align, facts.stx_dio_mem_align),
                       DISK_SECTOR_BYTES);

    /* An older kernel does not say. */
    struct qcow2_header unused;
    return read_start(disk, DISK_SECTOR_BYTES, &unused) > 0 ? DISK_SECTOR_BYTES
                                                            : DISK_BLOCK_MAX_BYTES;
}

static int open_files(struct disk *disk, const struct block_config *config,
                      const struct disk *current, struct error *err)
{
    /* The first open must not hang on a FIFO. */
    if (open_file(disk, DISK_LOCK, config, O_NONBLOCK, err) < 0)
        return -1;
    if (current && current->device == disk->device && current->inode == disk->inode)
        close_fd(&disk->fds[DISK_LOCK]);
    else if (lock(disk, config, err) < 0)
        return -1;
    if (open_file(disk, DISK_DATA, config, config->direct ? O_DIRECT : 0, err) < 0)
        return -1;

    off_t size_bytes = lseek(disk->fds[DISK_DATA], 0, SEEK_END);
    if (size_bytes < 0)
        return error_host(err, "cannot find the size of disk %s: %m", config->path);
    disk->size_bytes = size_bytes;
    disk->alignment = config->direct ? direct_alignment(disk) : 1;
    if (disk->alignment > DISK_BLOCK_MAX_BYTES)
        return error_config(err, "disk %s has blocks of more than %d bytes; leave out `direct`",
                            config->path, DISK_BLOCK_MAX_BYTES);
    if (disk->size_bytes % disk->alignment != 0)
        return open_file(disk, DISK_TAIL, config, 0, err);
    return 0;
}

int disk_open(struct disk *disk, const struct block_config *config, const struct disk *current,
              struct error *err)
{
    *disk = DISK_CLOSED;
    /* A running monitor may not read the mark, so it takes a swapped disk as it is. */
    if (open_files(disk, config, current, err) < 0 ||
        (!current && check_format(disk, config, err) < 0)) {
        disk_close(disk);
        return -1;
    }
    return 0;
}

void disk_close(struct disk *disk)
{
    for (unsigned i = 0; i < DISK_FILE_COUNT; i++)
        close_fd(&disk->fds[i]);
}
