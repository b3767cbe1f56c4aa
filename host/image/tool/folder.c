#include "host/image/tool/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

int folder_fail(const struct folder *folder, const char *path, struct error *err)
{
    path += strlen(".");
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return error_config(err, "%s%.300s changed while it was read: import it when it is at rest",
                            folder->name, path);
    return error_config(err, "cannot read %s%.300s: %m", folder->name, path);
}

int folder_enter(struct folder *folder, const char *path, struct error *err)
{
    char names[PATH_MAX];
    char *rest = names;

    if (folder->last_fd >= 0 && strcmp(path, folder->last_path) == 0)
        return folder->last_fd;
    close_fd(&folder->last_fd);
    snprintf(names, sizeof(names), "%s", path);
    snprintf(folder->last_path, sizeof(folder->last_path), "%s", path);
    for (const char *name; (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = folder->last_fd;

        folder->last_fd = openat(parent < 0 ? folder->top_fd : parent, name,
                                 O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder->last_fd < 0)
            return folder_fail(folder, path, err);
    }
    return folder->last_fd;
}

int folder_open_file(struct folder *folder, const char *path, struct error *err)
{
    const char *slash = strrchr(path, '/');
    char directory[PATH_MAX];
    struct stat status;

    snprintf(directory, sizeof(directory), "%.*s", (int)(slash - path), path);
    int parent = folder_enter(folder, directory, err);
    if (parent < 0)
        return -1;
    /* It may have become a FIFO, whose opening would wait. */
    AUTO_CLOSE int fd =
        openat(parent, slash + 1, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return folder_fail(folder, path, err);
    errno = ENOENT;
    return S_ISREG(status.st_mode) ? take_fd(&fd) : folder_fail(folder, path, err);
}
