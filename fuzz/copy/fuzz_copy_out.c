/*
 * A copy out of a guest that sends anything. The destination's neighbours must stay as they were,
 * and what is made must be within the limits. Links with absolute targets are left out, so that
 * even a broken receiver stays near the directory that is watched.
 */
#include "client/copy/copy.h"
#include "fuzz/common/records.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define INPUT_MAX_BYTES (32 * KIB)
#define MAX_BYTES       4096
#define MAX_ENTRIES     64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

const struct record_format record_format = {
    0, sizeof(struct frame_header), offsetof(struct frame_header, length), sizeof(uint32_t)};

static char arena[] = "/tmp/thimble-fuzz-XXXXXX";
static struct copy_totals found;

/* Counts and removes a tree. */
static void sweep(int parent, const char *name)
{
    struct stat status;

    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    found.entries++;
    found.bytes += S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    assert(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode));
    assert(!(status.st_mode & (S_ISUID | S_ISGID)));
    if (S_ISDIR(status.st_mode)) {
        fchmodat(parent, name, S_IRWXU, 0);
        DIR *directory = fdopendir(openat(parent, name, O_RDONLY | O_CLOEXEC));

        assert(directory);
        for (const struct dirent *entry; (entry = readdir(directory));) {
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                sweep(dirfd(directory), entry->d_name);
        }
        closedir(directory);
    }
    unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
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

static void copy_from(const uint8_t *data, size_t size, const char *destination)
{
    struct copy_request request = {"out", destination, NULL, MAX_BYTES, MAX_ENTRIES};
    struct copy_totals totals;
    struct error err;
    int ends[2];

    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    assert(write(ends[1], data, size) == (ssize_t)size);
    shutdown(ends[1], SHUT_WR);
    if (copy_from_guest(&(struct wire_link){.fd = ends[0]}, &request, &totals, &err) < 0)
        assert(!strchr(err.message, '\033'));
    close(ends[0]);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_arena;
    char around[PATH_MAX];
    char neighbour[PATH_MAX];
    char destination[PATH_MAX];

    if (size > INPUT_MAX_BYTES || memmem(data, size, "target=/", strlen("target=/")))
        return -1;
    if (!has_arena)
        has_arena = mkdtemp(arena) && atexit(remove_arena) == 0;
    assert(has_arena);
    snprintf(around, sizeof(around), "%s/a", arena);
    snprintf(neighbour, sizeof(neighbour), "%s/a/b/victim", arena);
    snprintf(destination, sizeof(destination), "%s/a/b/copy", arena);
    assert(make_directories(neighbour, S_IRWXU, OWNER_UNCHANGED) == 0);

    copy_from(data, size, destination);
    struct copy_totals inside = count_and_remove(destination);
    assert(inside.entries <= MAX_ENTRIES && inside.bytes <= MAX_BYTES);
    assert(count_and_remove(around).entries == 3);
    return 0;
}
