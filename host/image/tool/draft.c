#include "host/image/tool/draft.h"

#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* `name`, in the directory that holds `path`. */
static int temporary_path(const char *path, const char *name, char result[PATH_MAX])
{
    AUTO_FREE char *copy = strdup(path);

    if (!copy)
        return -1;
    errno = ENAMETOOLONG;
    return snprintf(result, PATH_MAX, "%s/%s", dirname(copy), name) < PATH_MAX ? 0 : -1;
}

static int create_named(const char *path, char temporary[PATH_MAX])
{
    return temporary_path(path, ".thimble-XXXXXX", temporary) < 0 ? -1
                                                                  : mkostemp(temporary, O_CLOEXEC);
}

int draft_create(const char *path, struct error *err)
{
    char temporary[PATH_MAX];
    int fd = temporary_path(path, ".", temporary) < 0
                 ? -1
                 : open(temporary, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);

    if (fd < 0 && (fd = create_named(path, temporary)) >= 0)
        unlink(temporary);
    return fd >= 0 ? fd : error_config(err, "cannot write beside %s: %m", path);
}

static int seal(int fd, mode_t mode)
{
    mode_t mask = umask(0);

    umask(mask);
    return fchmod(fd, mode & ~mask) < 0 ? -1 : fsync(fd);
}

/* Gives the draft the name `temporary`, by a copy where its file system has no nameless files. */
static int name_draft(int fd, const char *path, mode_t mode, char temporary[PATH_MAX])
{
    AUTO_CLOSE int copy = seal(fd, mode) < 0 ? -1 : create_named(path, temporary);

    if (copy < 0)
        return -1;
    close_fd(&copy);
    if (unlink(temporary) == 0 &&
        linkat(AT_FDCWD, fd_path(fd).text, AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    copy = create_named(path, temporary);
    return copy < 0 || clone_file(fd, copy) < 0 ? -1 : seal(copy, mode);
}

static int rename_new(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    return errno != EINVAL || link(from, to) < 0 ? -1 : unlink(from);
}

int draft_publish(int fd, const char *path, mode_t mode, bool replaces, struct error *err)
{
    char temporary[PATH_MAX] = "";

    if (name_draft(fd, path, mode, temporary) == 0 &&
        (replaces ? rename(temporary, path) : rename_new(temporary, path)) == 0)
        return 0;
    int failure = errno;
    unlink(temporary);
    errno = failure;
    return error_host(err, "cannot write %s: %m", path);
}
