/* The layers around the whole process. Capabilities and seccomp are checked thread by thread. */
#include "jail/jail.h"
#include "tools/surface/check.h"
#include "tools/surface/names.h"

#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define PROC_PATH_BYTES 64

/* The inode of a namespace, or 0 with errno set. */
static ino_t namespace_at(const char *path)
{
    struct stat info;

    return stat(path, &info) < 0 ? 0 : info.st_ino;
}

static ino_t namespace_of(pid_t pid, const char *kind)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
    return namespace_at(path);
}

static void check_namespace(struct check *check, enum jail_layer_index layer, const char *kind)
{
    const char *joined = layer == LAYER_NETWORK_NAMESPACE ? check->model->config->jail.netns : NULL;
    const char *name = jail_layer_names[layer];
    pid_t parent = (pid_t)strtol(check_status(check->pid, check->pid, "PPid"), NULL, 10);
    ino_t its = namespace_of(check->pid, kind);

    if (!its || (joined && !namespace_at(joined)))
        check_note(check, "jail", name, VERDICT_UNCHECKED, "cannot look: %m");
    else if (joined && its != namespace_at(joined))
        check_note(check, "jail", name, VERDICT_DIFFERS, "it is not %s", joined);
    else if (joined)
        check_note(check, "jail", name, VERDICT_AGREES, "it is %s", joined);
    else if (its == namespace_of(parent, kind) || its == namespace_of(getpid(), kind))
        check_note(check, "jail", name, VERDICT_DIFFERS, "it has none of its own");
    else
        check_note(check, "jail", name, VERDICT_AGREES, "it has its own");
}

static bool lies_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);

    return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool is_expected_mount(const json_t *directories, const struct mntent *mount)
{
    AUTO_JSON *path = text_of(mount->mnt_dir);

    if (strcmp(mount->mnt_dir, "/") == 0)
        return strcmp(mount->mnt_type, "tmpfs") == 0 && hasmntopt(mount, MNTOPT_RO);
    for_each_item (directory, directories)
        if (lies_within(json_string_value(path), text_at(directory, "path")))
            return true;
    return false;
}

static void check_root(struct check *check)
{
    const json_t *directories =
        json_object_get(json_object_get(check->report, "jail"), "directories");
    const char *name = jail_layer_names[LAYER_ROOT];
    char path[PROC_PATH_BYTES];
    const struct mntent *mount;
    bool has_root = false;

    for_each_item (directory, directories)
        if (strcmp(text_at(directory, "path"), "/") == 0)
            return;
    snprintf(path, sizeof(path), "/proc/%d/mounts", check->pid);

    FILE *mounts = setmntent(path, "re");
    if (!mounts) {
        check_note(check, "jail", name, VERDICT_UNCHECKED, "cannot read %s: %m", path);
        return;
    }
    while ((mount = getmntent(mounts)) && is_expected_mount(directories, mount))
        has_root |= strcmp(mount->mnt_dir, "/") == 0;
    if (mount || !has_root)
        check_note(check, "jail", name, VERDICT_DIFFERS, "it sees the host's %s",
                   mount ? mount->mnt_dir : "files");
    else
        check_note(check, "jail", name, VERDICT_AGREES, "read-only, with only those directories");
    endmntent(mounts);
}

static void check_limits(struct check *check)
{
    const struct jail_limit *limits = vmm_jail.spec->limits;
    const char *name = jail_layer_names[LAYER_LIMITS];

    for (size_t i = 0; i < vmm_jail.spec->limit_count; i++) {
        AUTO_JSON *resource = name_of(NAME_LIMIT, 0, (unsigned)limits[i].resource);
        struct rlimit limit;

        if (prlimit(check->pid, limits[i].resource, NULL, &limit) < 0) {
            check_note(check, "jail", name, VERDICT_UNCHECKED, "cannot read them: %m");
            return;
        }
        if (limit.rlim_max > limits[i].most) {
            check_note(check, "jail", name, VERDICT_DIFFERS, "%s is higher",
                       json_string_value(resource));
            return;
        }
    }
    check_note(check, "jail", name, VERDICT_AGREES, "none is higher");
}

/* The real, effective, saved and file system IDs. */
static void check_identity(struct check *check, const char *aspect, const char *key, unsigned id)
{
    char wanted[PROC_PATH_BYTES];
    const char *actual = check_status(check->pid, check->pid, key);

    snprintf(wanted, sizeof(wanted), "%u\t%u\t%u\t%u", id, id, id, id);
    check_note(check, "jail", aspect, strcmp(actual, wanted) ? VERDICT_DIFFERS : VERDICT_AGREES,
               "it is %lu", strtoul(actual, NULL, 10));
}

void check_jail(struct check *check)
{
    const struct jail_config *config = &check->model->config->jail;

    check_namespace(check, LAYER_USER_NAMESPACE, "user");
    check_namespace(check, LAYER_MOUNT_NAMESPACE, "mnt");
    check_namespace(check, LAYER_NETWORK_NAMESPACE, "net");
    check_namespace(check, LAYER_IPC_NAMESPACE, "ipc");
    check_namespace(check, LAYER_UTS_NAMESPACE, "uts");
    check_root(check);
    check_note(check, "jail", jail_layer_names[LAYER_LANDLOCK], VERDICT_UNCHECKED,
               "the kernel does not show it; the monitor's start event does");
    check_limits(check);
    if (config->has_uid)
        check_identity(check, "uid", "Uid", config->uid);
    if (config->has_gid)
        check_identity(check, "gid", "Gid", config->gid);
}
