#include "vmm/snapshot/publish.h"

#include "base/file_facts.h"
#include "base/snapshot_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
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
        return join(p->state.path, request->state_path, "") &&
               join(p->memory.path, request->memory_path, "") &&
               join(p->state.staged, p->state.path, PUBLISH_SUFFIX) &&
               join(p->memory.staged, p->memory.path, PUBLISH_SUFFIX);

    if (!join(p->directory, request->directory, ""))
        return false;
    for (size_t length = strlen(p->directory); length > 1 && p->directory[length - 1] == '/';)
        p->directory[--length] = '\0';
    return join(p->staged_directory, p->directory, PUBLISH_SUFFIX) &&
           join(p->state.path, p->directory, "/" SNAPSHOT_STATE_NAME) &&
           join(p->memory.path, p->directory, "/" SNAPSHOT_MEMORY_NAME) &&
           join(p->state.staged, p->staged_directory, "/" SNAPSHOT_STATE_NAME) &&
           join(p->memory.staged, p->staged_directory, "/" SNAPSHOT_MEMORY_NAME);
}

/*
 * A client that jails the monitor makes the files first, and links or mounts them into the jail.
 * But a second link to an earlier snapshot may as well be a backup, which only a rename preserves.
 */
static bool belongs_in_place(const struct published_file *file, const struct statx *facts,
                             bool as_firecracker)
{
    if (facts->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return true;
    if (facts->stx_nlink <= 1)
        return false;
    if (as_firecracker || facts->stx_size == 0 || is_same_file(facts, &file->last_in_place))
        return true;
    log_warning("%s has other hard links, which keep its old content; to have the snapshot under "
                "all of its names, empty the file first",
                file->path);
    return false;
}

static int examine_target(const struct publication *p, struct published_file *file,
                          bool as_firecracker, struct error *err)
{
    struct statx facts;
    bool exists = file_facts(AT_FDCWD, file->path, &facts, AT_SYMLINK_NOFOLLOW) == 0;

    /* A rename would replace a device or a link itself. */
    if (exists && !S_ISREG(facts.stx_mode))
        return error_config(err, "%s exists and is not a regular file; use another path",
                            file->path);
    file->in_place = exists && !p->directory[0] && belongs_in_place(file, &facts, as_firecracker);
    file->last_in_place = file->in_place ? facts : (struct statx){0};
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
        unlinkat(AT_FDCWD, p->state.staged, 0);
    unlinkat(AT_FDCWD, p->memory.staged, 0);
    if (p->directory[0])
        unlinkat(AT_FDCWD, p->staged_directory, AT_REMOVEDIR);
}

/* A restored guest holds a shared lock on its memory file. */
static int open_in_place(struct published_file *file, struct error *err)
{
    file->fd = open(file->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file->fd < 0)
        return error_config(err, "cannot open %s: %m; make it writable for the monitor's user",
                            file->path);
    if (flock(file->fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    return error_config(err,
                        "%s is a hard link or a mount point, so it must be written in place, but "
                        "%s; use a new file",
                        file->path,
                        errno == EWOULDBLOCK
                            ? "it is in use, as by a guest that was restored from it"
                            : "it cannot be locked");
}

static int open_target(struct published_file *file, struct error *err)
{
    const char *path = file->staged;

    if (file->in_place)
        return open_in_place(file, err);
    file->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->fd < 0 && errno == EEXIST)
        return error_config(err, "%s is in the way; give the state and the memory different paths",
                            path);
    if (file->fd < 0)
        return error_config(err, "cannot create %s: %m; use a directory that can be written to",
                            path);
    return 0;
}

/* The C library would turn this into renameat() when there are no flags. */
static int rename_with(const char *from, const char *to, unsigned flags)
{
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
}

int publish_begin(struct publication *p, const struct snapshot_request *request,
                  bool as_firecracker, struct error *err)
{
    /* The last snapshot failed between its renames, and only its staged state fits the memory. */
    if (p->keep_staged_state && rename_with(p->state.staged, p->state.path, 0) < 0 &&
        errno != ENOENT)
        return error_host(err, "cannot finish the last snapshot: %m; rename %s to %s",
                          p->state.staged, p->state.path);
    p->state.fd = p->memory.fd = -1;
    p->keep_staged_state = false;
    p->transient = request->transient;
    if (!name_files(p, request))
        return error_config(err, "a snapshot's path is over the limit of %d bytes", PATH_MAX - 32);
    if (examine_target(p, &p->state, as_firecracker, err) < 0 ||
        examine_target(p, &p->memory, as_firecracker, err) < 0 ||
        (p->directory[0] && (check_only_snapshot(p->directory, err) < 0 ||
                             check_only_snapshot(p->staged_directory, err) < 0)))
        return -1;

    remove_staged(p); /* What a crash left. */
    if (p->directory[0] && mkdirat(AT_FDCWD, p->staged_directory, 0700) < 0)
        return error_config(err,
                            "cannot create %s: %m; the snapshot's parent directory must exist "
                            "and be writable",
                            p->staged_directory);
    if (open_target(&p->memory, err) < 0 || open_target(&p->state, err) < 0) {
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

static int empty_in_place(struct published_file *file)
{
    file->emptied = file->in_place;
    return file->in_place && (ftruncate(file->fd, 0) < 0 || fdatasync(file->fd) < 0) ? -1 : 0;
}

/* No state may be found beside memory that is half written over. */
static int withdraw_earlier_state(struct publication *p)
{
    if (p->state.in_place || !p->memory.in_place)
        return empty_in_place(&p->state);
    if (unlinkat(AT_FDCWD, p->state.path, 0) < 0 && errno != ENOENT)
        return -1;
    return sync_parent(p->state.path);
}

int publish_size_memory(struct publication *p, uint64_t size_bytes, bool merged, struct error *err)
{
    if (withdraw_earlier_state(p) < 0)
        return error_host(err, "cannot clear %s: %m; use another path", p->state.path);
    if ((!merged && empty_in_place(&p->memory) < 0) ||
        ftruncate(p->memory.fd, (off_t)size_bytes) < 0)
        return error_host(err, "cannot write %s: %m; " PUBLISH_NO_ROOM, publish_name(&p->memory));
    return 0;
}

static int commit_directory(const struct publication *p)
{
    if (rename_with(p->staged_directory, p->directory, 0) < 0 &&
        ((errno != ENOTEMPTY && errno != EEXIST) ||
         rename_with(p->staged_directory, p->directory, RENAME_EXCHANGE) < 0))
        return -1;
    return p->transient ? 0 : sync_parent(p->directory);
}

static int commit_files(struct publication *p)
{
    if (!p->memory.in_place && rename_with(p->memory.staged, p->memory.path, 0) < 0)
        return -1;
    if (p->state.in_place)
        return sync_parent(p->memory.path);
    /* From here on, only the new state fits the memory. A restore looks for it under both names. */
    p->keep_staged_state = true;
    if (sync_parent(p->memory.path) < 0 || rename_with(p->state.staged, p->state.path, 0) < 0)
        return -1;
    p->keep_staged_state = false;
    return sync_parent(p->state.path);
}

int publish_commit(struct publication *p, struct error *err)
{
    if (!p->transient && (fdatasync(p->memory.fd) < 0 || fdatasync(p->state.fd) < 0 ||
                          sync_parent(p->state.staged) < 0))
        return error_host(err, "cannot sync %s: %m; " PUBLISH_NO_ROOM, publish_name(&p->memory));
    if ((p->directory[0] ? commit_directory(p) : commit_files(p)) == 0) {
        p->state.emptied = p->memory.emptied = false;
        return 0;
    }

    const char *file = p->keep_staged_state ? p->state.path : p->memory.path;
    return error_host(err, "cannot put %s in place: %m; use a path that a rename can replace",
                      p->directory[0] ? p->directory : file);
}

static void close_target(struct published_file *file)
{
    if (file->emptied)
        empty_in_place(file);
    file->emptied = false;
    close_fd(&file->fd);
}

void publish_end(struct publication *p)
{
    close_target(&p->state);
    close_target(&p->memory);
    remove_staged(p);
}
