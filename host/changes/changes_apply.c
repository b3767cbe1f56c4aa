/* Makes the changes to the host's files. No link is followed, and each file is replaced whole. */
#include "base/random.h"
#include "host/changes/changes.h"
#include "host/common/versions.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

/* A folder that still holds a guarded file, or one that was not chosen, stays. */
static int delete_name(int folder_fd, const char *name, mode_t mode)
{
    int result = unlinkat(folder_fd, name, S_ISDIR(mode) ? AT_REMOVEDIR : 0);

    return result < 0 && errno != ENOTEMPTY ? -1 : 0;
}

static int replace(const struct changes *changes, const struct change *change, int folder_fd,
                   const char *name, const struct stat *old)
{
    char draft[sizeof(".thimble-0123456789abcdef")];
    struct error ignored;
    struct stat status;
    uint64_t number;

    if (random_bytes(&number, sizeof(number), &ignored) < 0)
        return -1;
    snprintf(draft, sizeof(draft), ".thimble-%016" PRIx64, number);
    /* So that root leaves a user's file to that user. Anyone else may lack the right. */
    if (change_create(folder_fd, draft, change, changes->spool_fd) == 0 &&
        (!old || fchownat(folder_fd, draft, old->st_uid, old->st_gid, AT_SYMLINK_NOFOLLOW) == 0 ||
         errno == EPERM || errno == EINVAL) &&
        renameat(folder_fd, draft, folder_fd, name) == 0) {
        if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            versions_add(changes->versions_fd, version_key(&status), 0);
        return 0;
    }

    int cause = errno;
    unlinkat(folder_fd, draft, 0);
    errno = cause;
    return -1;
}

static int make_change(const struct changes *changes, const struct change *change, int folder_fd,
                       const char *name, const struct stat *old)
{
    if (change->kind == CHANGE_DELETED)
        return old ? delete_name(folder_fd, name, change->mode) : 0;
    if (!S_ISDIR(change->mode))
        return replace(changes, change, folder_fd, name, old);
    return old && S_ISDIR(old->st_mode) ? 0 : mkdirat(folder_fd, name, change->mode & ACCESSPERMS);
}

static int apply_one(const struct changes *changes, const struct change *change, struct error *err)
{
    const char *name;
    struct stat old;
    AUTO_CLOSE int fd =
        change_open_folder(changes->top_fd, change->path, change->kind != CHANGE_DELETED, &name);
    bool exists = fd >= 0 && fstatat(fd, name, &old, AT_SYMLINK_NOFOLLOW) == 0;

    if (exists && !S_ISDIR(old.st_mode) && change_host_key(&old) != change->host_key)
        return error_busy(err, "%s changed on the host meanwhile; look at `thimble diff` again",
                          change->path);
    if (fd < 0 || make_change(changes, change, fd, name, exists ? &old : NULL) < 0)
        return error_host(err, "cannot %s %s: %m; mend that, and apply the rest",
                          change->kind == CHANGE_DELETED ? "delete" : "write", change->path);
    versions_add(changes->versions_fd, change_path_key(changes, change->path), change->state_key);
    return 0;
}

int changes_apply(const struct changes *changes, struct error *err)
{
    const struct change_list *list = &changes->list;

    /* The deletions go first, from the inside out, and then the rest from the outside in. */
    for (size_t step = 0; step < 2 * list->count; step++) {
        bool deletes = step < list->count;
        const struct change *change =
            &list->items[deletes ? list->count - 1 - step : step - list->count];

        if ((change->kind == CHANGE_DELETED) == deletes && !change->is_guarded &&
            apply_one(changes, change, err) < 0)
            return error_prefix(err, "in %s", changes->volume->host);
    }
    return 0;
}
