/* Lays out the files before and after in two folders, and has git compare those. */
#include "host/changes/changes.h"
#include "host/common/file_helpers.h"
#include "host/common/spawn.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#define GIT_FOUND_DIFFERENCES 1

/* `git apply` refuses a patch that touches a repository's own files. */
static bool is_gits_own(const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == strlen(".git") && strncasecmp(path, ".git", length) == 0)
            return true;
    }
    return false;
}

static int lay_out_old(const struct changes *changes, const struct change *change, int side_fd)
{
    const char *name;
    AUTO_CLOSE int host_fd = change_open_folder(changes->top_fd, change->path, false, &name);
    AUTO_CLOSE int folder_fd = change_open_folder(side_fd, change->path, true, &name);
    char target[PATH_MAX] = "";
    struct error ignored;
    struct stat old;

    if (host_fd < 0 || folder_fd < 0 || fstatat(host_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISLNK(old.st_mode))
        return readlinkat(host_fd, name, target, sizeof(target) - 1) < 0
                   ? -1
                   : symlinkat(target, folder_fd, name);
    if (!S_ISREG(old.st_mode))
        return 0;

    AUTO_CLOSE int fd = open_regular(host_fd, name, &ignored);
    struct change copy = {.mode = old.st_mode | S_IRUSR, .size_bytes = (uint64_t)old.st_size};
    return fd < 0 ? -1 : change_create(folder_fd, name, &copy, fd);
}

static int lay_out_new(const struct changes *changes, struct change change, int side_fd)
{
    const char *name;
    AUTO_CLOSE int folder_fd = change_open_folder(side_fd, change.path, true, &name);

    change.mode |= S_IRUSR;
    return folder_fd < 0 ? -1 : change_create(folder_fd, name, &change, changes->spool_fd);
}

/* Returns how many files it left out as git's own. */
static int lay_out(const struct changes *changes, int scratch_fd, struct error *err)
{
    mkdirat(scratch_fd, "a", S_IRWXU);
    mkdirat(scratch_fd, "b", S_IRWXU);

    AUTO_CLOSE int old_fd = open_directory(scratch_fd, "a");
    AUTO_CLOSE int new_fd = open_directory(scratch_fd, "b");
    int left_out = 0;
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];

        if (change->is_guarded || S_ISDIR(change->mode))
            continue;
        if (is_gits_own(change->path)) {
            left_out++;
            continue;
        }
        if ((change->kind != CHANGE_ADDED && lay_out_old(changes, change, old_fd) < 0) ||
            (change->kind != CHANGE_DELETED && lay_out_new(changes, *change, new_fd) < 0))
            return error_host(err, "cannot copy %s for the patch: %m", change->path);
    }
    return left_out;
}

/* With no environment and no repository, git reads no settings that could name a program. */
int changes_write_patch(const struct changes *changes, int scratch_fd, int output_fd,
                        struct error *err)
{
    static const char *const arguments[] = {"git",
                                            "--git-dir=/dev/null",
                                            "diff",
                                            "--no-index",
                                            "--binary",
                                            "--no-prefix",
                                            "--no-renames",
                                            "--no-color",
                                            "--no-ext-diff",
                                            "--no-textconv",
                                            "a",
                                            "b",
                                            NULL};
    int status = 0;

    int left_out = lay_out(changes, scratch_fd, err);
    if (left_out < 0)
        return -1;

    pid_t pid = spawn_program(&(struct spawn){.argv = arguments,
                                              .fds = (int[]){-1, output_fd, -1},
                                              .fd_count = 3,
                                              .directory = fd_path(scratch_fd).text,
                                              .faces_guest = true},
                              err);
    if (pid < 0)
        return errno == ENOENT ? error_host(err, "a patch needs git; install it") : -1;
    /* This fails if the caller has its children reaped for it. */
    (void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (!WIFEXITED(status) || WEXITSTATUS(status) > GIT_FOUND_DIFFERENCES)
        return error_host(err, "git could not write the whole patch; see that its output has room "
                               "and a reader");
    return left_out;
}
