/*
 * A copy out of a guest that sends anything: to files, and to a tar stream. The destination's
 * neighbours must stay as they were, and what is made must be harmless and within the limits. Links
 * with absolute targets are left out, so that even a broken receiver stays near the directory that
 * is watched.
 */
#include "fuzz/common/records.h"
#include "host/copy/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define INPUT_MAX_BYTES (32 * KIB)
#define MAX_BYTES       4096
#define MAX_ENTRIES     64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

const struct record_format record_format = {
    0, sizeof(struct frame_header), offsetof(struct frame_header, length), sizeof(uint32_t)};

static char arena[] = "/tmp/thimble-fuzz-XXXXXX";
static struct copy_totals found;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* A security module may label every new file by itself. */
static void check_xattrs(int fd)
{
    char names[INPUT_MAX_BYTES];
    ssize_t length = flistxattr(fd, names, sizeof(names));

    for (const char *name = names; name - names < length; name += strlen(name) + 1)
        assert(starts_with(name, "user.") || strcmp(name, "security.selinux") == 0);
}

/* Counts and removes a tree. A file's bytes count with its last name. */
static void sweep(int parent, const char *name)
{
    struct stat status;

    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    found.entries++;
    found.bytes += S_ISREG(status.st_mode) && status.st_nlink == 1 ? (uint64_t)status.st_size : 0;
    assert(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode));
    assert(!(status.st_mode & (S_ISUID | S_ISGID)));
    if (!S_ISLNK(status.st_mode)) {
        fchmodat(parent, name, S_IRWXU, 0);
        AUTO_CLOSE int fd = openat(parent, name, O_RDONLY | O_CLOEXEC);

        check_xattrs(fd);
        DIR *directory = S_ISDIR(status.st_mode) ? fdopendir(take_fd(&fd)) : NULL;
        for (const struct dirent *entry; directory && (entry = readdir(directory));) {
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                sweep(dirfd(directory), entry->d_name);
        }
        if (directory)
            closedir(directory);
    }
    assert(unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0);
}

static void remove_arena(void)
{
    sweep(AT_FDCWD, arena);
}

static struct copy_totals count_and_remove(const char *path)
{
    found = (struct copy_totals){0};
    sweep(AT_FDCWD, path);
    return found;
}

static int copy_from(const uint8_t *data, size_t size, copy_function *copy, const char *destination,
                     int tar_fd)
{
    struct copy_request request = {"out", destination, NULL, MAX_BYTES, MAX_ENTRIES, tar_fd};
    struct copy_totals totals;
    struct error err;
    int ends[2];

    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    assert(write(ends[1], data, size) == (ssize_t)size);
    shutdown(ends[1], SHUT_WR);
    int result = copy(&(struct wire_link){.fd = ends[0]}, &request, &totals, &err);
    assert(result == 0 || !strchr(err.message, '\033'));
    close(ends[0]);
    close(ends[1]);
    return result;
}

/* Beside the destination is a file "victim". Inside it is a file "kept" from before the copy. */
static void copy_to_files(const uint8_t *data, size_t size)
{
    struct stat victim, kept;

    assert(make_directories("a/b/copy/out", S_IRWXU, OWNER_UNCHANGED) == 0);
    AUTO_CLOSE int victim_fd = creat("a/b/victim", S_IRWXU);
    AUTO_CLOSE int kept_fd = creat("a/b/copy/out/kept", S_IRWXU);

    copy_from(data, size, copy_from_guest, "a/b/copy", -1);
    assert(fstat(victim_fd, &victim) == 0 && victim.st_nlink == 1 && victim.st_size == 0);
    assert(fstat(kept_fd, &kept) == 0 && kept.st_nlink <= 1 && kept.st_size == 0);
    struct copy_totals inside = count_and_remove("a/b/copy");
    assert(inside.entries <= 2 + MAX_ENTRIES && inside.bytes <= MAX_BYTES);
    assert(count_and_remove("a").entries == 3);
}

struct members {
    char *paths[MAX_ENTRIES];
    mode_t types[MAX_ENTRIES];
    size_t count;
};

/* The type of the member whose path is the start of `path`, or 0. */
static mode_t find_member(const struct members *members, const char *path, size_t length)
{
    for (size_t i = 0; i < members->count; i++) {
        if (strlen(members->paths[i]) == length && strncmp(members->paths[i], path, length) == 0)
            return members->types[i];
    }
    return 0;
}

static void check_member(struct members *members, struct archive_entry *entry)
{
    const char *twin = archive_entry_hardlink(entry), *name;
    mode_t type = twin ? AE_IFREG : archive_entry_filetype(entry);
    char *path = strdup(archive_entry_pathname(entry));
    const void *value;
    size_t length = strlen(path);

    if (type == AE_IFDIR && path[length - 1] == '/')
        path[--length] = '\0';
    const char *slash = strrchr(path, '/');
    assert(slash ? find_member(members, path, (size_t)(slash - path)) == AE_IFDIR &&
                       strcmp(slash, "/") != 0 && strcmp(slash, "/.") != 0 &&
                       strcmp(slash, "/..") != 0
                 : strcmp(path, "out") == 0);
    assert(!find_member(members, path, length) && members->count < MAX_ENTRIES);
    assert(!twin || find_member(members, twin, strlen(twin)) == AE_IFREG);
    assert(type == AE_IFREG || type == AE_IFDIR || type == AE_IFLNK);
    assert(!(archive_entry_perm(entry) & (S_ISUID | S_ISGID)));
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &length) == ARCHIVE_OK)
        assert(starts_with(name, "user."));
    members->paths[members->count] = path;
    members->types[members->count++] = type;
}

/* What was written before a failure must be harmless too. */
static void copy_to_tar(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("tar", MFD_CLOEXEC);
    bool is_whole = copy_from(data, size, copy_tar_from_guest, NULL, fd) == 0;
    struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    struct members members = {0};
    la_int64_t size_bytes = 0;

    lseek(fd, 0, SEEK_SET);
    archive_read_support_format_tar(archive);
    int result = archive_read_open_fd(archive, fd, INPUT_MAX_BYTES);
    while (result == ARCHIVE_OK || result == ARCHIVE_WARN) {
        result = archive_read_next_header(archive, &entry);
        if (result == ARCHIVE_OK || result == ARCHIVE_WARN) {
            check_member(&members, entry);
            size_bytes += archive_entry_size(entry);
        }
    }
    assert(size_bytes <= MAX_BYTES && (!is_whole || (result == ARCHIVE_EOF && members.count > 0)));
    archive_read_free(archive);
    while (members.count > 0)
        free(members.paths[--members.count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_arena;

    if (size > INPUT_MAX_BYTES || memmem(data, size, "target=/", strlen("target=/")))
        return -1;
    if (!has_arena)
        has_arena = mkdtemp(arena) && atexit(remove_arena) == 0;

    /* libFuzzer's own paths may be relative. */
    AUTO_CLOSE int home_fd = open(".", O_PATH | O_CLOEXEC);
    assert(has_arena && chdir(arena) == 0);
    copy_to_files(data, size);
    assert(fchdir(home_fd) == 0);
    copy_to_tar(data, size);
    return 0;
}
