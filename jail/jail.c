#include "jail/jail.h"

#include "base/io.h"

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

#define ID_MAP_BYTES 32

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

/* `cause` is 0 if the layer is in force, or else the errno of `step`. */
static void record(struct jail_outcome *outcome, enum jail_layer_index layer, const char *step,
                   int cause)
{
    outcome->layers[layer].missing = cause ? outcome->reasons[layer] : NULL;
    if (cause)
        snprintf(outcome->reasons[layer], JAIL_REASON_BYTES, "%s: %s", step, strerror(cause));
}

static int errno_of(long result)
{
    return result < 0 ? errno : 0;
}

static int set_limits(const struct jail_spec *spec)
{
    for (const struct jail_limit *wanted = spec->limits; wanted < spec->limits + spec->limit_count;
         wanted++) {
        struct rlimit limit = {wanted->most, wanted->most};

        if (setrlimit(wanted->resource, &limit) == 0)
            continue;
        /* The hard limit is lower already. */
        if (getrlimit(wanted->resource, &limit) < 0 || limit.rlim_max > wanted->most)
            return EPERM;
        limit.rlim_cur = limit.rlim_max;
        setrlimit(wanted->resource, &limit);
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

static int change_user(const struct jail_site *site, struct error *err)
{
    gid_t gid = site->has_gid ? site->gid : getegid();
    uid_t uid = site->has_uid ? site->uid : geteuid();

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

static void enter_other_namespaces(struct jail_outcome *outcome, bool keeps_network)
{
    if (!keeps_network)
        record(outcome, LAYER_NETWORK_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWNET)));
    record(outcome, LAYER_IPC_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWIPC)));
    record(outcome, LAYER_UTS_NAMESPACE, "unshare", errno_of(unshare(CLONE_NEWUTS)));
}

/*
 * Root builds the rest first, with its full rights to the directories, and takes the user
 * namespace last; or not at all if it keeps capabilities, which would be void there. Anyone else
 * needs that namespace to build the rest.
 */
static int enter_namespaces(const struct jail_spec *spec, struct jail_outcome *outcome,
                            const struct jail_site *site, int proc_fd, struct error *err)
{
    const struct view *view = &site->view;
    int mount_cause = enter_mount_namespace();
    bool privileged = mount_cause != EPERM;

    if (!privileged) {
        if (change_user(site, err) < 0)
            return -1;
        record(outcome, LAYER_USER_NAMESPACE, "unshare", enter_user_namespace(proc_fd));
        mount_cause = enter_mount_namespace();
    }
    record(outcome, LAYER_MOUNT_NAMESPACE, "unshare", mount_cause);
    enter_other_namespaces(outcome, spec->keeps_network || site->keeps_network);

    int root_cause =
        mount_cause || !site->before_root ? mount_cause : site->before_root(site->context);
    if (!view->whole && !root_cause)
        root_cause = privileged || proc_fd >= 0
                         ? view_make_root(site->before_root ? &(struct view){0} : view, err)
                         : ENOENT;
    if (root_cause < 0)
        return -1;
    if (!view->whole)
        record(outcome, LAYER_ROOT, proc_fd >= 0 ? "mount" : "/proc", root_cause);

    if (privileged && change_user(site, err) < 0)
        return -1;
    if (privileged && spec->capability_count == 0)
        record(outcome, LAYER_USER_NAMESPACE, "unshare", enter_user_namespace(proc_fd));
    return 0;
}

static int drop_capabilities(const struct jail_spec *spec)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {0};

    /* Without the right to empty the bounding set, no_new_privs makes it moot. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (spec->capability_count > 0 && syscall(SYS_capget, &header, held) < 0))
        return errno;
    for (size_t i = 0; i < spec->capability_count; i++) {
        unsigned number = spec->capabilities[i].number, word = CAP_TO_INDEX(number);

        kept[word].effective |= held[word].effective & CAP_TO_MASK(number);
        kept[word].permitted = kept[word].effective;
    }
    return errno_of(syscall(SYS_capset, &header, kept));
}

int jail_enter(const struct jail *jail, const struct jail_site *site, struct jail_outcome *outcome,
               struct error *err)
{
    AUTO_CLOSE int proc_fd = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);

    for (size_t i = 0; i < JAIL_LAYERS; i++)
        outcome->layers[i] = (struct jail_layer){jail_layer_names[i]};
    outcome->pagemap_fd = -1;
    record(outcome, LAYER_LIMITS, "setrlimit", set_limits(jail->spec));
    if (jail->spec->has_namespaces ? enter_namespaces(jail->spec, outcome, site, proc_fd, err) < 0
                                   : change_user(site, err) < 0)
        return -1;
    record(outcome, LAYER_NO_CAPABILITIES, "capset", drop_capabilities(jail->spec));
    if (site->wants_pagemap)
        outcome->pagemap_fd = openat(proc_fd, "pagemap", O_RDONLY | O_CLOEXEC);
    /* Other processes of that user did not start this one, and may not look into it. */
    if (site->has_uid)
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    record(outcome, LAYER_LANDLOCK, "landlock",
           view_apply_landlock(&site->view, jail->spec->keeps_network));
    return 0;
}
