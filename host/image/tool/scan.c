#include "host/image/tool/scan.h"

#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"

#include <archive.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

/* A directory that is still to be listed. A list of them costs neither stack nor descriptors. */
struct pending {
    struct pending *next;
    char path[];
};

struct scan {
    struct rootfs *rootfs;
    struct folder *folder;
    struct fingerprint *fingerprint;
    struct error *err;
    dev_t device;
    uid_t uid;
    gid_t gid;
    struct pending *pending;
    struct archive_entry *entry;
    struct archive_entry_linkresolver *links;
    char xattr_names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX]; /* Of an attribute or a symbolic link. */
};

void fingerprint_add(struct fingerprint *fingerprint, const struct stat *status)
{
    const struct timespec *change = &status->st_ctim;
    const struct timespec *last = &fingerprint->last_change;
    uint64_t facts[] = {
        status->st_dev,
        status->st_ino,
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec,
        (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)change->tv_sec,
        (uint64_t)change->tv_nsec,
    };

    digest_add(&fingerprint->digest, facts, sizeof(facts));
    if (change->tv_sec > last->tv_sec ||
        (change->tv_sec == last->tv_sec && change->tv_nsec > last->tv_nsec))
        fingerprint->last_change = *change;
}

/* These three set errno on failure. */
static int postpone(struct scan *scan, const char *path)
{
    struct pending *pending = malloc(sizeof(*pending) + strlen(path) + 1);

    if (!pending)
        return -1;
    memcpy(pending->path, path, strlen(path) + 1);
    pending->next = scan->pending;
    scan->pending = pending;
    return 0;
}

static int read_xattrs(struct scan *scan, int parent, const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", fd_path(parent).text, name);
    ssize_t length = llistxattr(path, scan->xattr_names, sizeof(scan->xattr_names));
    if (length < 0)
        return errno == ENOTSUP ? 0 : -1;
    for (const char *key = scan->xattr_names; key < scan->xattr_names + length;
         key += strlen(key) + 1) {
        ssize_t size_bytes = lgetxattr(path, key, scan->value, sizeof(scan->value));

        if (size_bytes >= 0)
            archive_entry_xattr_add_entry(scan->entry, key, scan->value, (size_t)size_bytes);
        else if (errno != ENODATA && errno != ENOTSUP)
            return -1;
    }
    return 0;
}

static int read_target(struct scan *scan, int parent, const char *name)
{
    ssize_t length = readlinkat(parent, name, scan->value, sizeof(scan->value) - 1);

    if (length < 0)
        return -1;
    scan->value[length] = '\0';
    archive_entry_copy_symlink(scan->entry, scan->value);
    return 0;
}

static int add_file(struct scan *scan, int parent, const char *name, const char *path)
{
    struct archive_entry *entry = archive_entry_clear(scan->entry);
    struct archive_entry *unused;
    struct stat status;

    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        read_xattrs(scan, parent, name) < 0 ||
        (S_ISLNK(status.st_mode) && read_target(scan, parent, name) < 0) ||
        (S_ISDIR(status.st_mode) && status.st_dev == scan->device && postpone(scan, path) < 0))
        return folder_fail(scan->folder, path, scan->err);
    digest_add(&scan->fingerprint->digest, path, strlen(path) + 1);
    fingerprint_add(scan->fingerprint, &status);

    status.st_uid = status.st_uid == scan->uid ? 0 : status.st_uid;
    status.st_gid = status.st_gid == scan->gid ? 0 : status.st_gid;
    archive_entry_copy_stat(entry, &status);
    archive_entry_copy_pathname(entry, path);
    if (!S_ISREG(status.st_mode))
        return rootfs_add(scan->rootfs, entry, NULL, scan->err);
    archive_entry_linkify(scan->links, &entry, &unused);
    return rootfs_add(scan->rootfs, entry,
                      &(struct content){.path = path, .size_bytes = (uint64_t)status.st_size},
                      scan->err);
}

static int add_files(struct scan *scan, const char *directory)
{
    int fd = folder_enter(scan->folder, directory, scan->err);
    int result = 0;

    if (fd < 0)
        return -1;
    DIR *listing = list_directory(fd);
    if (!listing)
        return folder_fail(scan->folder, directory, scan->err);
    while (result == 0) {
        char path[PATH_MAX + NAME_MAX + 1]; /* rootfs_add() refuses what is too long. */

        errno = 0;
        const char *name = next_entry(listing);
        if (!name) {
            result = errno ? folder_fail(scan->folder, directory, scan->err) : 0;
            break;
        }
        snprintf(path, sizeof(path), "%s/%s", directory, name);
        result = add_file(scan, fd, name, path);
    }
    closedir(listing);
    return result;
}

int scan_folder(struct rootfs *rootfs, struct folder *folder, struct fingerprint *fingerprint,
                struct error *err)
{
    AUTO_FREE struct scan *scan = malloc(sizeof(*scan));
    struct stat top;

    if (!scan || fstat(folder->top_fd, &top) < 0)
        return error_host(err, "%m");
    *scan = (struct scan){rootfs, folder, fingerprint, err, top.st_dev, geteuid(), getegid()};
    scan->entry = archive_entry_new();
    scan->links = archive_entry_linkresolver_new();
    int result = scan->entry && scan->links ? 0 : error_host(err, "%m");
    if (result == 0) {
        archive_entry_linkresolver_set_strategy(scan->links, ARCHIVE_FORMAT_TAR);
        result = add_file(scan, folder->top_fd, ".", ".");
    }
    while (scan->pending) {
        AUTO_FREE struct pending *next = scan->pending;

        scan->pending = next->next;
        if (result == 0)
            result = add_files(scan, next->path);
    }
    archive_entry_linkresolver_free(scan->links);
    archive_entry_free(scan->entry);
    return result;
}
