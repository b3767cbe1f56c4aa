#include "jail/jail_view.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define RESTRICTED (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC)

/* Makes every directory on the way to `path`, and `path` itself if `last_too`. */
static void make_directories(const char *path, bool last_too)
{
    char part[PATH_MAX];
    size_t length = strnlen(path, sizeof(part) - 1);

    for (size_t end = 1; end <= length; end++) {
        if (end < length ? path[end] != '/' : !last_too)
            continue;
        memcpy(part, path, end);
        part[end] = '\0';
        mkdir(part, 0755);
    }
}

/* A detached copy of the mounts under each directory, which outlives the old root. */
static int clone_trees(const struct view *view, int *trees)
{
    for (unsigned i = 0; i < view->count; i++) {
        struct mount_attr attributes = {
            .attr_set =
                RESTRICTED | (view->dirs[i].kind->use == JAIL_FOR_FILES ? 0 : MOUNT_ATTR_NODEV)};

        trees[i] = open_tree(AT_FDCWD, view->dirs[i].real,
                             OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
        if (trees[i] < 0)
            return errno;
        /* Since Linux 5.12. The filters allow no exec in any case. */
        mount_setattr(trees[i], "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof(attributes));
    }
    return 0;
}

static int pivot_to_empty_root(const char *working_directory)
{
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return errno;

    AUTO_CLOSE int root = fsmount(context, FSMOUNT_CLOEXEC, RESTRICTED | MOUNT_ATTR_NODEV);
    if (root < 0 || move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        fchdir(root) < 0)
        return errno;
    /* This stacks the old root on the new one, from where it is detached. */
    if (syscall(SYS_pivot_root, ".", ".") == 0)
        return 0;

    int cause = errno;
    umount2(".", MNT_DETACH);
    return chdir(working_directory) < 0 ? errno : cause;
}

static int attach_trees(const struct view *view, const int *trees, struct error *err)
{
    for (unsigned i = 0; i < view->count; i++) {
        make_directories(view->dirs[i].real, true);
        if (move_mount(trees[i], "", AT_FDCWD, view->dirs[i].real, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return error_host(err, "cannot mount %s in the jail: %m", view->dirs[i].real);
    }
    return 0;
}

/* A path that led through symbolic links gets one link that leads to the same place. */
static int link_given_paths(const struct view *view, struct error *err)
{
    for (const struct view_dir *dir = view->dirs; dir < view->dirs + view->count; dir++) {
        if (access(dir->given, F_OK) == 0)
            continue;
        make_directories(dir->given, false);
        if (symlink(dir->real, dir->given) < 0 && access(dir->given, F_OK) < 0)
            return error_config(err,
                                "cannot keep the path %s inside the jail: %m; write %s instead",
                                dir->given, dir->real);
    }
    return 0;
}

static int furnish_root(const struct view *view, const int *trees, const char *working_directory,
                        struct error *err)
{
    if (umount2(".", MNT_DETACH) < 0)
        return error_host(err, "cannot leave the old root: %m");
    make_directories(working_directory, true);
    if (attach_trees(view, trees, err) < 0)
        return -1;
    if (chdir(working_directory) < 0)
        return error_host(err, "cannot enter %s in the jail: %m", working_directory);
    if (link_given_paths(view, err) < 0)
        return -1;
    if (mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
              NULL) < 0)
        return error_host(err, "cannot make the jail's root read-only: %m");
    return 0;
}

int view_make_root(const struct view *view, struct error *err)
{
    AUTO_FREE char *known_directory = getcwd(NULL, 0);
    const char *working_directory = known_directory ?: "/";
    int trees[VIEW_DIRS_MAX];

    memset(trees, -1, sizeof(trees));
    int result = clone_trees(view, trees);
    if (result == 0)
        result = pivot_to_empty_root(working_directory);
    if (result == 0) {
        mode_t mask = umask(022);

        result = furnish_root(view, trees, working_directory, err);
        umask(mask);
    }
    for (unsigned i = 0; i < view->count; i++)
        close_fd(&trees[i]);
    return result;
}
