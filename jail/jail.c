#include "jail/jail.h"

#include "base/io.h"
#include "jail/jail_view.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Descriptors are handed out lowest first, so none of ours lies beyond a gap this long. */
#define FD_GAP_MAX 64
/* The most that one thread holds: the vsock thread's connections, and numbers left by set-up. */
#define OPEN_FILES_MAX (VSOCK_CONNECTIONS_MAX + 256)
#define ID_MAP_BYTES   32

const char *const jail_layer_names[JAIL_LAYERS] = {
    [LAYER_USER_NAMESPACE] = "user_namespace",
    [LAYER_MOUNT_NAMESPACE] = "mount_namespace",
    [LAYER_NETWORK_NAMESPACE] = "network_namespace",
    [LAYER_IPC_NAMESPACE] = "ipc_namespace",
    [LAYER_UTS_NAMESPACE] = "uts_namespace",
    [LAYER_ROOT] = "root",
    [LAYER_NO_CAPABILITIES] = "no_capabilities",
    [LAYER_LANDLOCK] = "landlock",
    [LAYER_LIMITS] = "limits",
    [LAYER_SECCOMP] = "seccomp",
};

/* No limit on memory or processes: the filters allow no call that would take either. */
const struct jail_limit jail_limits[] = {
    {RLIMIT_NOFILE, OPEN_FILES_MAX},
    {RLIMIT_CORE, 0}, /* A core would hold the guest's data. */
    {RLIMIT_MEMLOCK, 0},
    {RLIMIT_MSGQUEUE, 0},
    {RLIMIT_NICE, 0},
    {RLIMIT_RTPRIO, 0},
};
const size_t jail_limit_count = ARRAY_SIZE(jail_limits);

int jail_join(const struct jail_config *config, struct error *err)
{
    char path[PATH_MAX];

    if (config->cgroup) {
        snprintf(path, sizeof(path), "%s/cgroup.procs", config->cgroup);
        if (write_text_file(path, "0") < 0)
            return error_config(err,
                                "cannot join cgroup %s: %m; name a cgroup v2 directory that exists "
                                "and that this user may move into",
                                config->cgroup);
    }
    if (config->netns) {
        AUTO_CLOSE int fd = open(config->netns, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

        if (fd < 0 || setns(fd, CLONE_NEWNET) < 0)
            return error_config(err,
                                "cannot join network namespace %s: %m; as root, name a file such "
                                "as `ip netns add` makes",
                                config->netns);
    }
    return 0;
}

/* Ours are all close-on-exec, which no inherited one can be. */
static void close_inherited_fds(void)
{
    int fd = STDERR_FILENO + 1;

    for (int gap = 0; gap < FD_GAP_MAX; fd++) {
        int flags = fcntl(fd, F_GETFD);

        gap = flags < 0 ? gap + 1 : 0;
        if (flags >= 0 && !(flags & FD_CLOEXEC))
            close(fd);
    }
    close_range((unsigned)fd, UINT_MAX, 0);
}

/* `cause` is 0 if the layer is in force, or else the errno of `step`. */
static void record(struct jail *jail, enum jail_layer_index layer, const char *step, int cause)
{
    jail->layers[layer].missing = cause ? jail->reasons[layer] : NULL;
    if (cause)
        snprintf(jail->reasons[layer], JAIL_REASON_BYTES, "%s: %s", step, strerror(cause));
}

static int errno_of(long result)
{
    return result < 0 ? errno : 0;
}

static int set_limits(void)
{
    for (size_t i = 0; i < jail_limit_count; i++) {
        struct rlimit limit = {jail_limits[i].most, jail_limits[i].most};

        if (setrlimit(jail_limits[i].resource, &limit) == 0)
            continue;
        /* The hard limit is lower already. */
        if (getrlimit(jail_limits[i].resource, &limit) < 0 || limit.rlim_max > jail_limits[i].most)
            return EPERM;
        limit.rlim_cur = limit.rlim_max;
        setrlimit(jail_limits[i].resource, &limit);
    }
    return 0;
}

static int write_proc_file(int proc_fd, const char *name, const char *text)
{
    AUTO_CLOSE int fd = openat(proc_fd, name, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}

/*
 * The user and the group keep their numbers. In a root with no /proc, such as Firecracker's jailer
 * makes, they stay unmapped, which only hinders making a root of our own.
 */
static int enter_user_namespace(int proc_fd)
{
    char users[ID_MAP_BYTES], groups[ID_MAP_BYTES];

    snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWUSER) < 0)
        return errno;
    if (write_proc_file(proc_fd, "setgroups", "deny") == 0 &&
        write_proc_file(proc_fd, "uid_map", users) == 0)
        write_proc_file(proc_fd, "gid_map", groups);
    return 0;
}

/* Mounts still come in, since Kata binds drives into the root later on. None goes out. */
static int enter_mount_namespace(void)
{
    if (unshare(CLONE_NEWNS) < 0)
        return errno;
    return errno_of(mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL));
}

static int change_user(const struct jail_config *config, struct error *err)
{
    gid_t gid = config->has_gid ? config->gid : getegid();
    uid_t uid = config->has_uid ? config->uid : geteuid();

    if (uid == geteuid() && gid == getegid())
        return 0;
    if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        return error_config(err,
                            "cannot become user %u and group %u: %m; only root can use "
                            "--uid and --gid",
                            uid, gid);
    /* The change gave /proc/self to root, and the ID maps are still to be written there. */
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    return 0;
}

static void enter_other_namespaces(struct jail *jail, const struct jail_config *config)
{
    if (!config->netns)
        record(jail, LAYER_NETWORK_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWNET)));
    record(jail, LAYER_IPC_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWIPC)));
    record(jail, LAYER_UTS_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWUTS)));
}

/*
 * Root builds the rest first, with its full rights to the directories, and takes the user
 * namespace last. Anyone else needs that namespace to build the rest.
 */
static int enter_namespaces(struct jail *jail, const struct jail_config *config,
                            const struct view *view, int proc_fd, struct error *err)
{
    int mount_cause = enter_mount_namespace();
    bool privileged = mount_cause != EPERM;

    if (!privileged) {
        if (change_user(config, err) < 0)
            return -1;
        record(jail, LAYER_USER_NAMESPACE, "unshare", enter_user_namespace(proc_fd));
        mount_cause = enter_mount_namespace();
    }
    record(jail, LAYER_MOUNT_NAMESPACE, "unshare", mount_cause);
    enter_other_namespaces(jail, config);

    int root_cause = mount_cause;
    if (!view->whole && !root_cause)
        root_cause = privileged || proc_fd >= 0 ? view_make_root(view, err) : ENOENT;
    if (root_cause < 0)
        return -1;
    if (!view->whole)
        record(jail, LAYER_ROOT, proc_fd >= 0 ? "mount" : "/proc", root_cause);

    if (privileged) {
        if (change_user(config, err) < 0)
            return -1;
        record(jail, LAYER_USER_NAMESPACE, "unshare", enter_user_namespace(proc_fd));
    }
    return 0;
}

static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    /* Without the right to empty the bounding set, no_new_privs makes it moot. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return errno;
    return errno_of(syscall(SYS_capset, &header, none));
}

static int report_missing(const struct jail *jail, bool strict, struct error *err)
{
    for (const struct jail_layer *layer = jail->layers; layer < jail->layers + JAIL_LAYERS;
         layer++) {
        if (layer->missing && strict)
            return error_host(err,
                              "this host lacks the jail's %s layer (%s); enable it, or use "
                              "--jail auto to start without it",
                              layer->name, layer->missing);
        if (layer->missing)
            log_warning("starting without the jail's %s layer (%s)", layer->name, layer->missing);
    }
    return 0;
}

int jail_enter(struct jail *jail, const struct config *config, struct error *err)
{
    __attribute__((cleanup(view_free))) struct view view = {0};

    for (size_t i = 0; i < JAIL_LAYERS; i++)
        jail->layers[i] = (struct jail_layer){jail_layer_names[i]};
    jail->pagemap_fd = -1;
    if (view_plan(&view, config, err) < 0)
        return -1;
    close_inherited_fds();

    AUTO_CLOSE int proc_fd = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    record(jail, LAYER_LIMITS, "setrlimit", set_limits());
    if (enter_namespaces(jail, &config->jail, &view, proc_fd, err) < 0)
        return -1;
    record(jail, LAYER_NO_CAPABILITIES, "capset", drop_capabilities());
    if (config->api_socket)
        jail->pagemap_fd = openat(proc_fd, "pagemap", O_RDONLY | O_CLOEXEC);
    /* Other processes of that user did not start this one, and may not look into it. */
    if (config->jail.has_uid)
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    record(jail, LAYER_LANDLOCK, "landlock", view_apply_landlock(&view));

    if (report_missing(jail, config->jail.strict, err) < 0)
        return -1;
    if (view.whole)
        jail->layers[LAYER_ROOT].missing = "the caller's view of the file system is kept";
    return 0;
}
