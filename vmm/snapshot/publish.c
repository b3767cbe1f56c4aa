#include "vmm/snapshot/publish.h"

#include "base/snapshot_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define ENTRIES_BYTES 1024

static bool join(char *path, const char *head, const char *tail)
{
    return snprintf(path, PATH_MAX, "%s%s", head, tail) < PATH_MAX;
}

static bool name_files(struct publication *p, const struct snapshot_request *request)
{
    p->directory[0] = '\0';
    if (!request->directory)
        return join(p->state, request->state_path, "") &&
               join(p->memory, request->memory_path, "") &&
               join(p->staged_state, p->state, PUBLISH_SUFFIX) &&
               join(p->staged_memory, p->memory, PUBLISH_SUFFIX);

    if (!join(p->directory, request->directory, ""))
        return false;
    for (size_t length = strlen(p->directory); length > 1 && p->directory[length - 1] == '/';)
        p->directory[--length] = '\0';
    return join(p->staged_directory, p->directory, PUBLISH_SUFFIX) &&
           join(p->state, p->directory, "/" SNAPSHOT_STATE_NAME) &&
           join(p->memory, p->directory, "/" SNAPSHOT_MEMORY_NAME) &&
           join(p->staged_state, p->staged_directory, "/" SNAPSHOT_STATE_NAME) &&
           join(p->staged_memory, p->staged_directory, "/" SNAPSHOT_MEMORY_NAME);
}

/* A rename would replace a device or a link itself. */
static int check_replaceable(const char *path, struct error *err)
{
    struct stat info;

    if (fstatat(AT_FDCWD, path, &info, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(info.st_mode))
        return error_config(err, "%s exists and is not a regular file; use another path", path);
    return 0;
}

static bool belongs_to_snapshot(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
           strcmp(name, SNAPSHOT_STATE_NAME) == 0 || strcmp(name, SNAPSHOT_MEMORY_NAME) == 0;
}

static int check_only_snapshot(const char *directory, struct error *err)
{
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[ENTRIES_BYTES];

    if (fd < 0 && errno != ENOENT)
        return error_config(err, "cannot use %s: %m; name a new directory or an earlier snapshot",
                            directory);
    for (ssize_t length; fd >= 0 && (length = getdents64(fd, entries, sizeof(entries))) > 0;) {
        for (ssize_t at = 0; at < length; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *name = entries + at + offsetof(struct dirent64, d_name);

            if (!belongs_to_snapshot(name))
                return error_config(err,
                                    "%s holds %s, which replacing it would lose; name a new "
                                    "directory or an earlier snapshot",
                                    directory, name);
        }
    }
    return 0;
}

static void remove_staged(const struct publication *p)
{
    /* The state first: it must never be found beside an older memory file's leftover. */
    if (!p->keep_staged_state)
        unlinkat(AT_FDCWD, p->staged_state, 0);
    unlinkat(AT_FDCWD, p->staged_memory, 0);
    if (p->directory[0])
        unlinkat(AT_FDCWD, p->staged_directory, AT_REMOVEDIR);
}

static int create(const char *path, int *fd, struct error *err)
{
    *fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (*fd < 0 && errno == EEXIST)
        return error_config(err, "%s is in the way; give the state and the memory different paths",
                            path);
    if (*fd < 0)
        return error_config(err, "cannot create %s: %m; use a directory that can be written to",
                            path);
    return 0;
}

/* The C library would turn this into renameat() when there are no flags. */
static int rename_with(const char *from, const char *to, unsigned flags)
{
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
}

int publish_begin(struct publication *p, const struct snapshot_request *request, struct error *err)
{
    /* The last snapshot failed between its renames, and only its staged state fits the memory. */
    if (p->keep_staged_state && rename_with(p->staged_state, p->state, 0) < 0 && errno != ENOENT)
        return error_host(err, "cannot finish the last snapshot: %m; rename %s to %s",
                          p->staged_state, p->state);
    p->state_fd = p->memory_fd = -1;
    p->keep_staged_state = false;
    if (!name_files(p, request))
        return error_config(err, "a snapshot's path is over the limit of %d bytes", PATH_MAX - 32);
    if (check_replaceable(p->state, err) < 0 || check_replaceable(p->memory, err) < 0 ||
        (p->directory[0] && (check_only_snapshot(p->directory, err) < 0 ||
                             check_only_snapshot(p->staged_directory, err) < 0)))
        return -1;

    remove_staged(p); /* What a crash left. */
    if (p->directory[0] && mkdirat(AT_FDCWD, p->staged_directory, 0700) < 0)
        return error_config(err,
                            "cannot create %s: %m; the snapshot's parent directory must exist "
                            "and be writable",
                            p->staged_directory);
    if (create(p->staged_memory, &p->memory_fd, err) < 0 ||
        create(p->staged_state, &p->state_fd, err) < 0) {
        publish_end(p);
        return -1;
    }
    return 0;
}

static int sync_parent(const char *path)
{
    char copy[PATH_MAX];

    join(copy, path, "");
    AUTO_CLOSE int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Not every directory can be read, and not every file system syncs one. */
    if (fd < 0 || fdatasync(fd) < 0)
        return errno == EACCES || errno == EINVAL ? 0 : -1;
    return 0;
}

static int commit_directory(const struct publication *p)
{
    if (rename_with(p->staged_directory, p->directory, 0) < 0 &&
        ((errno != ENOTEMPTY && errno != EEXIST) ||
         rename_with(p->staged_directory, p->directory, RENAME_EXCHANGE) < 0))
        return -1;
    return sync_parent(p->directory);
}

static int commit_files(struct publication *p)
{
    if (rename_with(p->staged_memory, p->memory, 0) < 0)
        return -1;
    /* From here on, only the new state fits the memory. A restore looks for it under both names. */
    p->keep_staged_state = true;
    if (sync_parent(p->memory) < 0 || rename_with(p->staged_state, p->state, 0) < 0)
        return -1;
    p->keep_staged_state = false;
    return sync_parent(p->state);
}

int publish_commit(struct publication *p, struct error *err)
{
    if (fdatasync(p->memory_fd) < 0 || fdatasync(p->state_fd) < 0 ||
        sync_parent(p->staged_state) < 0)
        return error_host(err, "cannot sync %s: %m; free some space, or use another disk",
                          p->staged_memory);
    if ((p->directory[0] ? commit_directory(p) : commit_files(p)) == 0)
        return 0;

    const char *file = p->keep_staged_state ? p->state : p->memory;
    return error_host(err, "cannot put %s in place: %m; use a path that a rename can replace",
                      p->directory[0] ? p->directory : file);
}

void publish_end(struct publication *p)
{
    close_fd(&p->state_fd);
    close_fd(&p->memory_fd);
    remove_staged(p);
}
