#include "guest/init/shares.h"

#include "guest/init/carrier.h"
#include "guest/init/init_loop.h"
#include "guest/init/root_mount.h"
#include "guest/init/system.h"
#include "guest/init/user.h"
#include "protocol/share.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/timerfd.h>

/* From linux/mount.h, which clashes with sys/mount.h. */
#define PICK_CLOSE_ON_EXEC 1
#define PICK_EMPTY_PATH    8
#define CONFIGURE_AGAIN    7

/*
 * Beside the root's own layer, "shares/PORT" holds a share's mount points, and for an overlay
 * "upper", "work" and "since". Kept workspaces depend on those three, and on these options. With
 * all of them off, the overlay copies whatever it changes, and so does not rest on files that the
 * host may remove.
 */
#define STORES          "v1/shares"
#define OVERLAY_OPTIONS "index=off,metacopy=off,redirect_dir=off,xino=off"

#define READ_AHEAD_KIB "1024"
#define TEXT_BYTES     256

struct share_mount {
    uint32_t port; /* 0 if the place is free. */
    char *path;
    enum share_mode mode;
    bool is_file;
    int store_fd, fuse_top_fd, merged_fd; /* The last is -1 unless it is an overlay. */
    uint64_t since_ns;
};

static struct share_mount mounts[SHARES_MAX];
static int stale_timer_fd = -1;

struct share_store_path {
    char text[sizeof("/proc/self/fd/2147483647/merged/" SHARE_FILE_NAME)];
};

/* The store lies outside the guest's root. */
static struct share_store_path in_store(const struct share_mount *share, const char *name)
{
    struct share_store_path path;

    (void)snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d/%s", share->store_fd, name);
    return path;
}

static bool parse_share(const char *text, struct share_mount *share)
{
    char mode[sizeof("overlay")], kind[sizeof("folder")], *rest;
    int length = 0;

    *share = (struct share_mount){(uint32_t)strtoul(text, &rest, 10), .store_fd = -1,
                                  .fuse_top_fd = -1, .merged_fd = -1};
    if (sscanf(rest, ":%7[a-z]:%6[a-z]:%n", mode, kind, &length) != 2 || length == 0)
        return false;
    while (share->mode < SHARE_OVERLAY && strcmp(mode, share_mode_name(share->mode)) != 0)
        share->mode++;
    share->is_file = strcmp(kind, "file") == 0;
    share->path = rest + length;
    return true;
}

/* Forcing it fails whatever still waits for the host, and ends the carrier. */
static void unmount(struct share_mount *share)
{
    umount2(share->path, MNT_DETACH);
    umount2(in_store(share, "merged").text, MNT_DETACH);
    umount2(in_store(share, "lower").text, MNT_FORCE | MNT_DETACH);
    close_fd(&share->merged_fd);
    close_fd(&share->fuse_top_fd);
    close_fd(&share->store_fd);
    free(share->path);
    share->port = 0;
}

static int open_store(struct share_mount *share)
{
    static const char *const names[] = {"lower", "upper", "work", "merged"};
    char name[sizeof(STORES "/4294967295")];

    (void)snprintf(name, sizeof(name), STORES "/%u", share->port);
    mkdirat(root_layer_fd(), STORES, S_IRWXU);
    mkdirat(root_layer_fd(), name, S_IRWXU);
    share->store_fd = openat(root_layer_fd(), name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < (share->mode == SHARE_OVERLAY ? ARRAY_SIZE(names) : 1); i++) {
        if (share->store_fd < 0 ||
            (mkdirat(share->store_fd, names[i], 0755) < 0 && errno != EEXIST))
            return -1;
    }
    return 0;
}

/* The time is a link's target, which needs no block of its own and is there whole or not at all. */
static void settle_since(struct share_mount *share, const struct frame *request)
{
    const char *now = frame_text(request, "time_ns");
    char text[sizeof("18446744073709551615")] = "";

    if (share->mode == SHARE_OVERLAY && now &&
        (symlinkat(now, share->store_fd, "since") == 0 || errno == EEXIST) &&
        readlinkat(share->store_fd, "since", text, sizeof(text) - 1) > 0)
        share->since_ns = strtoull(text, NULL, 10);
}

/* An overlay answers ESTALE for a name that the host has removed, until it drops that name. */
static void run_stale_timer(struct task *task)
{
    uint64_t count;

    if (read(stale_timer_fd, &count, sizeof(count)) > 0)
        shares_freshen();
    task_watch(task, 0, stale_timer_fd, POLLIN);
}

static int mount_fuse(struct share_mount *share, struct owner owner, struct error *err)
{
    AUTO_CLOSE int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    struct share_store_path lower = in_store(share, "lower");
    char text[TEXT_BYTES];
    struct stat status;

    if (fd < 0)
        return error_config(err, "the guest's kernel lacks FUSE (CONFIG_FUSE_FS): %m");
    (void)snprintf(text, sizeof(text),
                   "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,"
                   "max_read=%u",
                   fd, SHARE_TRANSFER_BYTES);
    if (mount("thimble", lower.text, "fuse.thimble",
              MS_NOSUID | MS_NODEV | (share->mode == SHARE_RW ? 0 : MS_RDONLY), text) < 0)
        return error_host(err, "cannot mount FUSE: %m");
    if (stale_timer_fd < 0 &&
        ((stale_timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0 ||
         !task_create(sizeof(struct task), run_stale_timer)))
        return error_host(err, "cannot make a timer: %m");
    if (carrier_start(&(struct carriage){fd, share->port, owner, share->since_ns, stale_timer_fd}) <
        0)
        return error_host(err, "the guest cannot start another process: %m");
    close_fd(&fd);
    share->fuse_top_fd = open(lower.text, O_PATH | O_CLOEXEC);
    if (fstat(share->fuse_top_fd, &status) < 0)
        return error_host(err, "the host does not serve it: %m");
    (void)snprintf(text, sizeof(text), "/sys/class/bdi/%u:%u/read_ahead_kb", major(status.st_dev),
                   minor(status.st_dev));
    system_write(AT_FDCWD, text, READ_AHEAD_KIB);
    return 0;
}

static int mount_overlay(struct share_mount *share, struct owner owner, struct error *err)
{
    char options[TEXT_BYTES];

    (void)snprintf(options, sizeof(options), "lowerdir=%s,upperdir=%s,workdir=%s," OVERLAY_OPTIONS,
                   in_store(share, "lower").text, in_store(share, "upper").text,
                   in_store(share, "work").text);
    if (fchownat(share->store_fd, "upper", owner.uid, owner.gid, 0) < 0 ||
        mount("overlay", in_store(share, "merged").text, "overlay",
              MS_NOATIME | MS_NOSUID | MS_NODEV, options) < 0 ||
        (share->merged_fd = openat(share->store_fd, "merged", O_PATH | O_CLOEXEC)) < 0)
        return error_host(err, "cannot mount the overlay: %m");
    return 0;
}

static int attach(const struct share_mount *share, struct error *err)
{
    static const char *const sources[2][2] = {{"lower", "lower/" SHARE_FILE_NAME},
                                              {"merged", "merged/" SHARE_FILE_NAME}};
    AUTO_FREE char *copy = strdup(share->path);

    if (!copy ||
        make_directories(share->is_file ? dirname(copy) : copy, 0755, OWNER_UNCHANGED) < 0 ||
        (share->is_file && access(share->path, F_OK) < 0 &&
         mknod(share->path, S_IFREG | 0644, 0) < 0))
        return error_config(err, "cannot make that path: %m; %s",
                            errno == EROFS ? "create it in the share that holds it"
                                           : "choose another one");
    if (mount(in_store(share, sources[share->mode == SHARE_OVERLAY][share->is_file]).text,
              share->path, NULL, MS_BIND, NULL) < 0)
        return errno == ENOTDIR ? error_config(err, "the guest has a %s there; choose another path",
                                               share->is_file ? "folder" : "file")
                                : error_host(err, "cannot mount it: %m");
    return 0;
}

static int mount_share(struct share_mount *share, const struct frame *request, struct error *err)
{
    struct user user;

    if (user_find(frame_text(request, "share_user"), &user, err) < 0)
        return -1;
    if (open_store(share) < 0)
        return error_host(err, "cannot prepare the guest's writable layer: %m");
    settle_since(share, request);
    if (mount_fuse(share, user.owner, err) < 0 ||
        (share->mode == SHARE_OVERLAY && mount_overlay(share, user.owner, err) < 0))
        return -1;
    return attach(share, err);
}

static struct share_mount *mount_at(uint32_t port)
{
    for (struct share_mount *share = mounts; share < mounts + SHARES_MAX; share++) {
        if (share->port == port)
            return share;
    }
    return NULL;
}

/* One that lies in another hangs on a node of that, which only a fork's host still knows. */
static bool may_stay(const struct share_mount *share, const struct frame *request)
{
    struct share_mount other;
    bool is_granted = false;

    for (const char *text = NULL; (text = frame_next(request, "share", text));) {
        if (!parse_share(text, &other))
            continue;

        size_t length = strlen(other.path);
        if (strncmp(share->path, other.path, length) == 0 && share->path[length] == '/' &&
            !(frame_text(request, "share_fork") && mount_at(other.port)))
            return false;
        is_granted |= other.port == share->port;
    }
    return is_granted;
}

int shares_arrange(const struct frame *request, struct error *err)
{
    struct share_mount wanted;

    for (struct share_mount *share = mounts + SHARES_MAX; share-- > mounts;) {
        if (share->port && !may_stay(share, request))
            unmount(share);
    }
    shares_freshen();
    for (const char *text = NULL; (text = frame_next(request, "share", text));) {
        if (!parse_share(text, &wanted))
            return error_config(err, "\"%.200s\" is no share", text);
        if (mount_at(wanted.port))
            continue;

        struct share_mount *share = mount_at(0);
        if (!share || !(wanted.path = strdup(wanted.path)))
            return error_host(err, "the guest has no room for another share");
        *share = wanted;
        if (mount_share(share, request, err) < 0)
            return error_prefix(err, "the share at %s", share->path);
    }
    return 0;
}

/* Configuring a file system again, with no change, drops its unused names and so their files. */
static void drop_unused(int top_fd)
{
    AUTO_CLOSE int fd =
        top_fd < 0 ? -1
                   : (int)syscall(SYS_fspick, top_fd, "", PICK_CLOSE_ON_EXEC | PICK_EMPTY_PATH);

    if (fd >= 0)
        syscall(SYS_fsconfig, fd, CONFIGURE_AGAIN, NULL, NULL, 0);
}

void shares_freshen(void)
{
    for (const struct share_mount *share = mounts; share < mounts + SHARES_MAX; share++) {
        if (share->port) {
            drop_unused(share->merged_fd);
            drop_unused(share->fuse_top_fd);
        }
    }
}

/*
 * syncfs() only queues the writes. The host answers in order, so they are done once it has answered
 * a later request; then syncfs() tells whether one has failed.
 */
static int write_out_share(const struct share_mount *share, struct error *err)
{
    AUTO_CLOSE int fd = openat(share->store_fd, share->is_file ? "lower/" SHARE_FILE_NAME : "lower",
                               O_RDONLY | O_CLOEXEC);
    struct statfs system;

    if (fd < 0 || syncfs(fd) < 0 || fstatfs(fd, &system) < 0 || syncfs(fd) < 0)
        return error_host(err, "cannot write out the share at %s: %m", share->path);
    return 0;
}

/* A share that is gone, on the host or in the guest, has nothing left to write. */
int shares_write_out(struct error *err)
{
    int result = 0;

    for (const struct share_mount *share = mounts; share < mounts + SHARES_MAX; share++) {
        struct error failure;

        if (share->port && share->mode == SHARE_RW && write_out_share(share, &failure) < 0 &&
            errno != ENOTCONN && errno != ESTALE && errno != ENOENT) {
            *err = failure;
            result = -1;
        }
    }
    return result;
}

int shares_find_overlay(const char *path, struct overlay_view *view, struct error *err)
{
    for (const struct share_mount *share = mounts; share < mounts + SHARES_MAX; share++) {
        if (share->port && share->merged_fd >= 0 && strcmp(share->path, path) == 0) {
            *view = (struct overlay_view){share->store_fd, share->since_ns};
            return 0;
        }
    }
    return error_config(err, "there is no overlay at %s", path);
}
