#include "guest/init/root_tar.h"

#include "base/io.h"
#include "protocol/tree.h"
#include "protocol/tree_inodes.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <tar.h>

#define BLOCK_BYTES 512
#define PAX_TYPE    'x'
#define PAX_XATTR   "SCHILY.xattr."
/* A record's length counts its own digits. With leading zeros it always has so many. */
#define PAX_DIGITS 7
/* OPEN_TREE_CLONE, whose header clashes with the C library's. */
#define CLONE_THE_MOUNT 1

/* POSIX's ustar header. */
struct tar_header {
    char name[100];
    uint8_t mode[8], uid[8], gid[8], size[12], mtime[12];
    char checksum[8], type, target[100], magic[6], version[2], owner_names[64];
    uint8_t major[8], minor[8];
    char unused[167];
};

struct root_packer {
    struct wire_link *link;
    struct error *err;
    struct inode_table shared; /* Each file that has several names, with the first one. */
    struct wire_buffer pax;    /* After a frame's header, the records of the file at hand. */
    DIR *directories[TREE_DEPTH_MAX];
    size_t path_lengths[TREE_DEPTH_MAX];
    unsigned depth;
    char path[PATH_MAX + NAME_MAX + 1], target[PATH_MAX];
    char xattr_names[XATTR_LIST_MAX], chunk[XATTR_SIZE_MAX];
    struct wire_buffer frame;
};

static int cannot_pack(const struct root_packer *packer)
{
    return error_host(packer->err, "cannot read %.300s: %m", packer->path + strlen("."));
}

static int flush(struct root_packer *packer)
{
    return wire_send(packer->link, &packer->frame, packer->err);
}

/* Pads them to whole blocks. At most a frame's worth. */
static int put_blocks(struct root_packer *packer, const void *bytes, size_t length)
{
    static const char zeros[BLOCK_BYTES];
    size_t padded = align_up(length, BLOCK_BYTES);

    if (packer->frame.length + padded > WIRE_FRAME_BYTES && flush(packer) < 0)
        return -1;
    if (packer->frame.length == 0)
        wire_begin(&packer->frame, FRAME_DATA);
    wire_add_bytes(&packer->frame, bytes, length);
    wire_add_bytes(&packer->frame, zeros, padded - length);
    return 0;
}

/* In GNU tar's binary form, which holds every number. */
static void set_number(uint8_t *field, size_t size, uint64_t value)
{
    for (; size > 1; value >>= CHAR_BIT)
        field[--size] = (uint8_t)value;
    field[0] = 0x80;
}

static int put_header(struct root_packer *packer, char type, const struct stat *status,
                      uint64_t size_bytes, const char *target)
{
    struct tar_header header = {
        .checksum = "        ", .type = type, .magic = TMAGIC, .version = TVERSION};
    unsigned sum = 0;

    memcpy(header.name, packer->path, strnlen(packer->path, sizeof(header.name)));
    memcpy(header.target, target, strnlen(target, sizeof(header.target)));
    set_number(header.mode, sizeof(header.mode), status->st_mode & TREE_MODE_BITS);
    set_number(header.uid, sizeof(header.uid), status->st_uid);
    set_number(header.gid, sizeof(header.gid), status->st_gid);
    set_number(header.size, sizeof(header.size), size_bytes);
    set_number(header.mtime, sizeof(header.mtime),
               status->st_mtime < 0 ? 0 : (uint64_t)status->st_mtime);
    set_number(header.major, sizeof(header.major), major(status->st_rdev));
    set_number(header.minor, sizeof(header.minor), minor(status->st_rdev));
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const uint8_t *)&header)[i];
    (void)snprintf(header.checksum, sizeof(header.checksum), "%06o", sum);
    return put_blocks(packer, &header, sizeof(header));
}

static void add_record(struct root_packer *packer, const char *prefix, const char *key,
                       const char *value, size_t length)
{
    char start[PAX_DIGITS + sizeof(" " PAX_XATTR "=") + XATTR_NAME_MAX];
    size_t total = PAX_DIGITS + strlen(prefix) + strlen(key) + strlen(" =\n") + length;

    (void)snprintf(start, sizeof(start), "%0*zu %s%s=", PAX_DIGITS, total, prefix, key);
    wire_add_bytes(&packer->pax, start, strlen(start));
    wire_add_bytes(&packer->pax, value, length);
    wire_add_bytes(&packer->pax, "\n", 1);
}

/* What the header has no room for goes before it, as a member of its own. */
static int put_records(struct root_packer *packer, const struct stat *status, const char *target)
{
    ssize_t listed = llistxattr(packer->path, packer->xattr_names, sizeof(packer->xattr_names));
    const size_t room = sizeof((struct tar_header){0}.name);

    packer->pax.length = 0;
    wire_begin(&packer->pax, FRAME_DATA);
    if (strlen(packer->path) > room)
        add_record(packer, "", "path", packer->path, strlen(packer->path));
    if (strlen(target) > room)
        add_record(packer, "", "linkpath", target, strlen(target));
    for (const char *name = packer->xattr_names; name - packer->xattr_names < listed;
         name += strlen(name) + 1) {
        ssize_t length = lgetxattr(packer->path, name, packer->chunk, sizeof(packer->chunk));

        if (length >= 0 && !strchr(name, '='))
            add_record(packer, PAX_XATTR, name, packer->chunk, (size_t)length);
    }

    size_t length = packer->pax.length - sizeof(struct frame_header);
    if (packer->pax.failed || length > FRAME_DATA_MAX_BYTES) {
        errno = E2BIG;
        return cannot_pack(packer);
    }
    if (length > 0 &&
        (put_header(packer, PAX_TYPE, status, length, "") < 0 ||
         put_blocks(packer, packer->pax.data + sizeof(struct frame_header), length) < 0))
        return -1;
    return 0;
}

static int put_member(struct root_packer *packer, char type, const struct stat *status,
                      const char *target)
{
    if (put_records(packer, status, target) < 0)
        return -1;
    return put_header(packer, type, status, type == REGTYPE ? (uint64_t)status->st_size : 0,
                      target);
}

/* A file that goes away meanwhile is left out. */
static int put_file(struct root_packer *packer)
{
    AUTO_CLOSE int fd = open(packer->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : cannot_pack(packer);
    if (status.st_nlink > 1 && inode_table_add(&packer->shared, &status, packer->path) < 0)
        return cannot_pack(packer);
    if (put_member(packer, REGTYPE, &status, "") < 0)
        return -1;
    for (uint64_t left = (uint64_t)status.st_size, length; left > 0; left -= length) {
        length = min_u64(left, FRAME_DATA_MAX_BYTES);
        ssize_t got = read_full(fd, packer->chunk, length);

        if (got < 0)
            return cannot_pack(packer);
        if ((uint64_t)got < length)
            return error_host(packer->err, "%.300s shrank meanwhile; let its writer finish first",
                              packer->path + strlen("."));
        if (put_blocks(packer, packer->chunk, length) < 0)
            return -1;
    }
    return 0;
}

static int put_directory(struct root_packer *packer, const struct stat *status)
{
    if (packer->depth == TREE_DEPTH_MAX)
        return error_host(packer->err, "directories nest deeper than the limit of %d at %.300s",
                          TREE_DEPTH_MAX, packer->path + strlen("."));
    packer->directories[packer->depth] = opendir(packer->path);
    if (!packer->directories[packer->depth])
        return errno == ENOENT ? 0 : cannot_pack(packer);
    /* The top is "./", by which the host knows this stream from any other kind of archive. */
    packer->path_lengths[packer->depth] = strlen(packer->path) - (packer->depth == 0);
    packer->depth++;
    return put_member(packer, DIRTYPE, status, "");
}

static int put_node(struct root_packer *packer)
{
    struct stat status;
    ssize_t length;

    if (lstat(packer->path, &status) < 0)
        return errno == ENOENT ? 0 : cannot_pack(packer);
    switch (status.st_mode & S_IFMT) {
    case S_IFDIR:
        return put_directory(packer, &status);
    case S_IFREG: {
        const char *first = status.st_nlink > 1 ? inode_table_find(&packer->shared, &status) : NULL;

        return first ? put_member(packer, LNKTYPE, &status, first) : put_file(packer);
    }
    case S_IFLNK:
        length = readlink(packer->path, packer->target, sizeof(packer->target) - 1);
        if (length < 0)
            return errno == ENOENT ? 0 : cannot_pack(packer);
        packer->target[length] = '\0';
        return put_member(packer, SYMTYPE, &status, packer->target);
    case S_IFCHR:
        return put_member(packer, CHRTYPE, &status, "");
    case S_IFBLK:
        return put_member(packer, BLKTYPE, &status, "");
    case S_IFIFO:
        return put_member(packer, FIFOTYPE, &status, "");
    default:
        return 0; /* A socket is of no use without its listener. */
    }
}

/* Packs the next node of the innermost directory, or leaves it. */
static int put_next(struct root_packer *packer)
{
    DIR *directory = packer->directories[packer->depth - 1];
    size_t length = packer->path_lengths[packer->depth - 1];

    packer->path[length] = '\0';
    errno = 0;
    const struct dirent *entry = readdir(directory);
    if (!entry) {
        packer->depth--;
        return errno != 0 ? cannot_pack(packer) : closedir(directory);
    }
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
        return 0;
    (void)snprintf(packer->path + length, sizeof(packer->path) - length, "/%s", entry->d_name);
    return put_node(packer);
}

int root_tar_send(struct wire_link *link, struct error *err)
{
    static const char end[2 * BLOCK_BYTES];
    static struct root_packer packer; /* The worker's exit frees what this holds. */
    /* A copy of the one mount has none of those on top of it, so no share is even touched. */
    AUTO_CLOSE int root_fd =
        (int)syscall(SYS_open_tree, AT_FDCWD, "/", CLONE_THE_MOUNT | O_CLOEXEC);

    if (root_fd < 0 || fchdir(root_fd) < 0)
        return error_host(err, "cannot open the root file system: %m");
    packer.link = link;
    packer.err = err;
    memcpy(packer.path, "./", sizeof("./"));

    int result = put_node(&packer);
    while (result == 0 && packer.depth > 0)
        result = put_next(&packer);
    return result < 0 || put_blocks(&packer, end, sizeof(end)) < 0 ? -1 : flush(&packer);
}
