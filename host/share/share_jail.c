#include "host/share/share_jail.h"

#include "host/common/own_paths.h"
#include "jail/helper_jail.h"

#include <fcntl.h>
#include <sys/mount.h>

struct share_mounts {
    struct share_host *host;
    struct served *shares;
    size_t count;
};

/* A descriptor from before belongs to the old mount namespace, so its file is found again. */
static int detach(int fd, uint64_t attributes)
{
    struct mount_attr restriction = {attributes | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                     MOUNT_ATTR_NOEXEC};
    char path[PATH_MAX] = "";
    struct stat given, found;

    if (readlink(fd_path(fd).text, path, sizeof(path) - 1) < 0)
        return errno;

    AUTO_CLOSE int tree_fd =
        open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (tree_fd < 0 || fstat(fd, &given) < 0 || fstat(tree_fd, &found) < 0)
        return errno;
    if (!identity_equals(identity_of(&given), identity_of(&found)))
        return ESTALE;
    /* Since Linux 5.12. */
    mount_setattr(tree_fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &restriction, sizeof(restriction));
    return dup2(tree_fd, fd) < 0 ? errno : 0;
}

static int detach_all(void *context)
{
    const struct share_mounts *mounts = context;
    int cause = detach(mounts->host->own_fds_fd, 0);

    for (const struct served *share = mounts->shares;
         !cause && share < mounts->shares + mounts->count; share++)
        cause = detach(share->top_fd, share->mode == SHARE_RW ? 0 : MOUNT_ATTR_RDONLY);
    return cause;
}

static int enter_for_guest(struct share_mounts *mounts, struct jail_outcome *outcome,
                           struct error *err)
{
    struct jail_site site = {.before_root = detach_all, .context = mounts};

    for (const struct served *share = mounts->shares; share < mounts->shares + mounts->count;
         share++) {
        enum share_directory kind =
            share->mode == SHARE_RW ? SHARE_DIRECTORY_WRITABLE : SHARE_DIRECTORY_READ_ONLY;

        view_add_open(&site.view, &share_jail.spec->directories[kind], share->top_fd);
    }
    return jail_enter_alone(&share_jail, &site, outcome, err);
}

/* Without a root of its own, the pod's mounts would land among the host's. */
static int enter_for_pod(struct share_host *host, struct served *share,
                         struct jail_outcome *outcome, struct error *err)
{
    const struct jail_directory *kind = &share_jail.spec->directories[SHARE_DIRECTORY_WRITABLE];
    struct jail_site site = {0};
    char path[PATH_MAX] = "";

    if ((errno = detach(host->own_fds_fd, 0)))
        return error_host(err, "cannot make a mount: %m; a pod needs root");
    if (readlink(fd_path(share->top_fd).text, path, sizeof(path) - 1) < 0)
        return error_host(err, "cannot find the pod's folder: %m");

    bool failed = view_add_path(&site.view, kind, path, err) < 0 ||
                  jail_enter_alone(&pod_share_jail, &site, outcome, err) < 0;
    view_free(&site.view);
    if (failed)
        return -1;
    if (outcome->layers[LAYER_ROOT].missing)
        return error_host(err, "it cannot have a root of its own (%s), which a pod needs",
                          outcome->layers[LAYER_ROOT].missing);
    close(share->top_fd);
    share->top_fd = open(path, O_PATH | O_CLOEXEC);
    return share->top_fd < 0 ? error_host(err, "cannot open %s: %m", path) : 0;
}

int share_jail_enter(struct share_host *host, struct served *shares, size_t count, bool is_strict,
                     struct error *err)
{
    struct share_mounts mounts = {host, shares, count};
    struct jail_outcome outcome;

    host->own_fds_fd = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (host->own_fds_fd < 0)
        return error_host(err, "cannot open /proc/self/fd: %m; mount /proc");
    if (host->is_pod ? enter_for_pod(host, shares, &outcome, err)
                     : enter_for_guest(&mounts, &outcome, err))
        return -1;
    for (size_t i = 0; is_strict && i < JAIL_LAYERS; i++) {
        if (outcome.layers[i].missing)
            return error_host(err, "its jail lacks the layer %s (%s); leave out --jail strict",
                              outcome.layers[i].name, outcome.layers[i].missing);
    }
    return 0;
}
