#include "host/common/file_helpers.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/unix_socket.h"
#include "host/common/own_paths.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define COPY_CHUNK_BYTES (256 * KIB)

int open_directory(int parent_fd, const char *name)
{
    return openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

DIR *list_directory(int directory_fd)
{
    int fd = open_directory(directory_fd, ".");
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (!listing)
        close_fd(&fd);
    return listing;
}

const char *next_entry(DIR *listing)
{
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    }
    return NULL;
}

/* Removes a file or an empty directory. */
static int remove_entry(int parent_fd, const char *name)
{
    if (unlinkat(parent_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    return errno == EISDIR ? unlinkat(parent_fd, name, AT_REMOVEDIR) : -1;
}

static bool make_accessible(int parent_fd, const char *name)
{
    return faccessat(parent_fd, name, R_OK | W_OK | X_OK, AT_EACCESS) == 0 ||
           fchmodat(parent_fd, name, 0700, AT_SYMLINK_NOFOLLOW) == 0;
}

/*
 * Empties a directory just below `top_fd`. The full directories in it move up to `top_fd`, under
 * numbers for names, so that depth costs neither stack nor descriptors.
 */
static int flatten(int top_fd, const char *name, unsigned long *number)
{
    make_accessible(top_fd, name);
    AUTO_CLOSE int fd = open_directory(top_fd, name);
    DIR *listing = fd < 0 ? NULL : list_directory(fd);
    int result = listing ? 0 : -1;

    for (const char *child; result == 0 && (child = next_entry(listing));) {
        char moved[32];

        if (remove_entry(fd, child) == 0)
            continue;
        make_accessible(fd, child);
        snprintf(moved, sizeof(moved), ".%d.%lu", getpid(), ++*number);
        result = renameat(fd, child, top_fd, moved);
    }
    if (listing)
        closedir(listing);
    return result < 0 ? -1 : remove_entry(top_fd, name);
}

int remove_tree(int parent_fd, const char *name)
{
    unsigned long number = 0;

    while (remove_entry(parent_fd, name) < 0) {
        if (errno != ENOTEMPTY && errno != EEXIST)
            return -1;
        make_accessible(parent_fd, name);
        AUTO_CLOSE int fd = open_directory(parent_fd, name);
        DIR *listing = fd < 0 ? NULL : list_directory(fd);
        int result = listing ? 0 : -1;

        for (const char *child; result == 0 && (child = next_entry(listing));) {
            if (remove_entry(fd, child) < 0)
                result = flatten(fd, child, &number);
        }
        if (listing)
            closedir(listing);
        if (result < 0)
            return -1;
    }
    return 0;
}

int create_empty(int directory_fd, const char *name)
{
    return openat(directory_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
}

void stamp(int directory_fd, const char *name)
{
    int fd = create_empty(directory_fd, name);

    close_fd(&fd);
}

bool is_recent(int directory_fd, const char *name, time_t age_s)
{
    struct stat info;

    return fstatat(directory_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs(time(NULL) - info.st_mtime) < age_s;
}

int open_regular(int directory_fd, const char *name, struct error *err)
{
    struct stat info;

    /* Looked at first, since merely opening a device may do something. */
    AUTO_CLOSE int place = openat(directory_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0 || fstat(place, &info) < 0)
        return error_config(err, "cannot open %s: %m", name);
    errno = EINVAL;
    if (!S_ISREG(info.st_mode))
        return error_config(err, "%s is a link or a special file, and must be a plain one", name);

    int fd = open(fd_path(place).text, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_config(err, "cannot open %s: %m", name) : fd;
}

static int copy_through_memory(int from_fd, int to_fd, off_t start, off_t end)
{
    AUTO_FREE char *chunk = malloc(COPY_CHUNK_BYTES);

    if (!chunk)
        return -1;
    while (start < end) {
        size_t length = min_u64((uint64_t)(end - start), COPY_CHUNK_BYTES);

        errno = EIO; /* If the source has shrunk. */
        if (pread_full(from_fd, chunk, length, (uint64_t)start) != (ssize_t)length)
            return -1;
        bool zeros = is_all_zeros(chunk, length);
        if (!zeros && pwrite_full(to_fd, chunk, length, (uint64_t)start) < 0)
            return -1;
        start += (off_t)length;
    }
    return 0;
}

static int copy_range(int from_fd, int to_fd, off_t start, off_t end)
{
    while (start < end) {
        off_t target = start;

        if (copy_file_range(from_fd, &start, to_fd, &target, (size_t)(end - start), 0) <= 0)
            return copy_through_memory(from_fd, to_fd, start, end);
    }
    return 0;
}

int clone_file(int from_fd, int to_fd)
{
    if (ioctl(to_fd, FICLONE, from_fd) == 0)
        return 0;

    off_t size = lseek(from_fd, 0, SEEK_END);
    if (size < 0 || ftruncate(to_fd, size) < 0)
        return -1;
    for (off_t end = 0; end < size;) {
        off_t start = lseek(from_fd, end, SEEK_DATA);

        if (start < 0) /* Only a hole is left, or the source knows nothing of holes. */
            return errno == ENXIO ? 0 : copy_through_memory(from_fd, to_fd, end, size);
        end = lseek(from_fd, start, SEEK_HOLE);
        if (end < 0 || copy_range(from_fd, to_fd, start, end) < 0)
            return -1;
    }
    return 0;
}

int connect_at(int directory_fd, const char *name, int type)
{
    struct sockaddr_un address;
    struct error ignored;
    struct stat info;

    AUTO_CLOSE int place = openat(directory_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0 || fstat(place, &info) < 0)
        return -1;
    errno = ENOTSOCK;
    if (!S_ISSOCK(info.st_mode) || unix_address(&address, fd_path(place).text, &ignored) < 0)
        return -1;

    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}
