#include "host/runtime/grants.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/common/volume.h"
#include "host/runtime/oci_config.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

int grants_path(const struct container *lead, char path[PATH_MAX], struct error *err)
{
    return path_format(path, err, "%s/grants", lead->folder);
}

static int lock_folder(const struct container *lead, char path[PATH_MAX], struct error *err)
{
    if (grants_path(lead, path, err) < 0)
        return -1;

    AUTO_CLOSE int fd = open_directory(AT_FDCWD, path);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_host(err, "cannot open %s: %m", path);
    return take_fd(&fd);
}

/* The guest may have planted links below a name. Leaves errno if it fails. */
static int open_granted(const struct grants *grants, const char *path)
{
    AUTO_CLOSE int top_fd = open(grants->path, O_PATH | O_CLOEXEC);

    return top_fd < 0 ? -1 : open_unlinked(top_fd, path, O_PATH);
}

/* In the helper's namespace, attaches `tree_fd` to a path in the grants; or changes that's mount.
 */
static int mount_for_helper(const struct grants *grants, const char *path, int tree_fd,
                            struct mount_attr change, struct error *err)
{
    AUTO_CLOSE int directory_fd = open(".", O_PATH | O_CLOEXEC);

    if (setns(grants->helper_fd, CLONE_NEWNS) < 0)
        return error_host(err, "cannot reach the helper of the pod's files: %m");

    AUTO_CLOSE int fd = open_granted(grants, path);
    int result = fd < 0        ? -1
                 : tree_fd < 0 ? mount_setattr(fd, "", AT_EMPTY_PATH, &change, sizeof(change))
                               : move_mount(tree_fd, "", fd, "",
                                            MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
    if (result < 0)
        error_set(err, ERROR_HOST, "cannot mount it for the guest: %m");
    if (setns(grants->own_namespace_fd, CLONE_NEWNS) < 0 || fchdir(directory_fd) < 0)
        return error_host(err, "cannot return to the host's mounts: %m");
    return result;
}

int grants_open(struct grants *grants, struct container *container, const struct container *lead,
                pid_t helper_pid, struct error *err)
{
    *grants = (struct grants){-1, (int)syscall(SYS_pidfd_open, helper_pid, 0),
                              open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), container, lead};
    if ((grants->folder_fd = lock_folder(lead, grants->path, err)) < 0)
        return -1;
    if (!container_is_lead(container))
        return 0;
    /* The guest must not make, move or remove the names that are mounted on. */
    return mount_for_helper(grants, "", -1, (struct mount_attr){MOUNT_ATTR_RDONLY}, err);
}

void grants_close(struct grants *grants)
{
    close_fd(&grants->folder_fd);
    close_fd(&grants->helper_fd);
    close_fd(&grants->own_namespace_fd);
}

void grant_name_of(const struct stat *source, char name[GRANT_NAME_BYTES])
{
    snprintf(name, GRANT_NAME_BYTES, "volume-%llx-%llx", (unsigned long long)source->st_dev,
             (unsigned long long)source->st_ino);
}

static void remove_name(int folder_fd, const char *name)
{
    if (unlinkat(folder_fd, name, 0) < 0)
        unlinkat(folder_fd, name, AT_REMOVEDIR);
}

/* What the host mounts later would come in writable, so a read-only tree follows nothing. */
static int clone_tree(const struct volume_grant *volume, struct error *err)
{
    struct mount_attr restriction = {
        .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                    (volume->is_read_only ? MOUNT_ATTR_RDONLY : 0),
        .propagation = volume->follows_host && !volume->is_read_only ? MS_SLAVE : MS_PRIVATE};
    AUTO_CLOSE int fd =
        open_tree(AT_FDCWD, volume->source,
                  OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | (volume->has_submounts ? AT_RECURSIVE : 0));

    if (fd < 0 ||
        mount_setattr(fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &restriction, sizeof(restriction)) < 0)
        return error_config(err, "cannot mount %s: %m%s", volume->source,
                            errno == ENOSYS ? "; a pod needs Linux 5.14 on the host" : "");
    return take_fd(&fd);
}

static int attach_grant(struct grants *grants, struct volume_grant *volume, struct error *err)
{
    AUTO_CLOSE int tree_fd = clone_tree(volume, err);
    struct stat status;
    struct statvfs system;

    if (tree_fd < 0)
        return -1;
    if (fstat(tree_fd, &status) < 0 || fstatvfs(tree_fd, &system) < 0)
        return error_host(err, "cannot examine %s: %m", volume->source);
    if (!volume->name[0])
        grant_name_of(&status, volume->name);
    json_array_append_new(json_object_get(grants->container->state, "grants"),
                          json_string(volume->name));
    if (container_save(grants->container, err) < 0)
        return -1;
    if (S_ISDIR(status.st_mode) ? mkdirat(grants->folder_fd, volume->name, 0)
                                : mknodat(grants->folder_fd, volume->name, S_IFREG, 0)) {
        if (errno != EEXIST)
            return error_host(err, "cannot make a name in %s: %m", grants->path);
        /* If one container of a guest may write it, then to the host the whole guest may. */
        if (volume->is_read_only || system.f_flag & ST_RDONLY)
            return 0;
        return mount_for_helper(grants, volume->name, -1,
                                (struct mount_attr){.attr_clr = MOUNT_ATTR_RDONLY}, err);
    }
    if (mount_for_helper(grants, volume->name, tree_fd, (struct mount_attr){0}, err) == 0)
        return 0;
    remove_name(grants->folder_fd, volume->name);
    return -1;
}

int grants_add_root(struct grants *grants, const char *source, struct error *err)
{
    struct volume_grant root = {source, .is_read_only = true, .has_submounts = true};

    snprintf(root.name, sizeof(root.name), POD_ROOT_PREFIX "%s",
             container_text(grants->container, "key"));
    return attach_grant(grants, &root, err) < 0 ? error_prefix(err, "the container's root") : 0;
}

int grants_add_volume(struct grants *grants, struct volume_grant *volume, struct error *err)
{
    volume->name[0] = '\0';
    return attach_grant(grants, volume, err);
}

int grants_protect(struct grants *grants, const char *name, const char *part, const char *source,
                   struct error *err)
{
    AUTO_CLOSE int tree_fd = clone_tree(
        &(struct volume_grant){source, .is_read_only = true, .has_submounts = true}, err);
    char path[PATH_MAX];

    if (tree_fd < 0 || path_format(path, err, "%s/%s", name, part) < 0)
        return -1;
    return mount_for_helper(grants, path, tree_fd, (struct mount_attr){0}, err);
}

static bool is_used_by_another(const struct container *container, const json_t *members,
                               const char *name)
{
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);

        if (!oci_text_is(member, "id", container_text(container, "id")) &&
            oci_lists(oci_at(member, "grants"), name))
            return true;
    }
    return false;
}

void grants_release(struct container *container, const struct container *lead)
{
    json_t *names = json_object_get(container->state, "grants");
    char path[PATH_MAX];
    struct error ignored;
    AUTO_CLOSE int folder_fd = lock_folder(lead, path, &ignored);
    json_auto_t *members = container_members(lead);

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (!is_used_by_another(container, members, name))
            remove_name(folder_fd, name);
    }
    json_array_clear(names);
    container_save(container, &ignored);
    grants_remove_file(lead, container_text(container, "key"), POD_JSON_SUFFIX);
}

static int file_path(const struct container *lead, const char *key, const char *suffix,
                     char path[PATH_MAX], struct error *err)
{
    char folder[PATH_MAX];

    return grants_path(lead, folder, err) < 0
               ? -1
               : path_format(path, err, "%s/%s%s", folder, key, suffix);
}

int grants_put_file(const struct container *lead, const char *key, const char *suffix,
                    const void *bytes, size_t length, struct error *err)
{
    char path[PATH_MAX];

    if (file_path(lead, key, suffix, path, err) < 0)
        return -1;

    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);
    return fd < 0 || write_full(fd, bytes, length) < 0
               ? error_host(err, "cannot write %s: %m", path)
               : 0;
}

int grants_put_json(const struct container *lead, const char *key, const json_t *json,
                    struct error *err)
{
    AUTO_FREE char *text = json_dumps(json, JSON_COMPACT);

    return text ? grants_put_file(lead, key, POD_JSON_SUFFIX, text, strlen(text), err)
                : error_memory(err);
}

void grants_remove_file(const struct container *lead, const char *key, const char *suffix)
{
    char path[PATH_MAX];
    struct error ignored;

    if (file_path(lead, key, suffix, path, &ignored) == 0)
        unlink(path);
}
