/* A bind mount becomes a grant. The kernel's own file systems become the guest's. */
#include "host/common/volume.h"
#include "host/runtime/oci_config.h"
#include "host/runtime/oci_translate.h"
#include "protocol/pod.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

static bool has_option(const json_t *mount, const char *option, const char *recursive_option)
{
    const json_t *options = oci_at(mount, "options");

    return oci_lists(options, option) || oci_lists(options, recursive_option);
}

static bool is_kernels(const json_t *mount)
{
    static const char *const types[] = {"proc",   "sysfs",  "tmpfs",  "devpts",
                                        "mqueue", "cgroup", "cgroup2"};

    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (oci_text_is(mount, "type", types[i]))
            return true;
    }
    return false;
}

static json_t *copy_kernel_mount(const json_t *mount)
{
    const json_t *given = oci_at(mount, "options");
    json_t *options = json_array();

    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *option = json_string_value(json_array_get(given, i));

        if (option && !skip_prefix(option, "context="))
            json_array_append_new(options, json_string(option));
    }
    return json_pack("{ss ss ss so}", "destination", oci_text(mount, "destination"), "type",
                     oci_text(mount, "type"), "source", oci_text(mount, "source") ?: "none",
                     "options", options);
}

/* Memory that a pod's containers share need not leave the guest. Each engine calls its own "shm".
 */
static bool takes_shared_memory(const json_t *mount, const struct stat *status,
                                struct shared_memory *memory)
{
    const char *source = oci_text(mount, "source");
    struct statfs system;

    if (!oci_text_is(mount, "destination", "/dev/shm") || memory->name[0] ||
        strcmp(basename(source), "shm") != 0 || strcmp(source, "/dev/shm") == 0 ||
        statfs(source, &system) < 0 || system.f_type != TMPFS_MAGIC)
        return false;
    grant_name_of(status, memory->name);
    snprintf(memory->size_bytes, sizeof(memory->size_bytes), "%llu",
             (unsigned long long)system.f_blocks * (unsigned long long)system.f_bsize);
    return true;
}

static int find_source(const json_t *mount, struct grants *grants, struct shared_memory *memory,
                       json_t **found, struct error *err)
{
    const char *source = oci_text(mount, "source") ?: "", *device;
    struct volume_grant volume = {source, .is_read_only = has_option(mount, "ro", "rro"),
                                  .has_submounts = oci_lists(oci_at(mount, "options"), "rbind"),
                                  .follows_host = has_option(mount, "slave", "rslave")};
    struct stat status;

    if (has_option(mount, "shared", "rshared"))
        return error_config(err, "a guest's mounts cannot propagate to the host (Bidirectional, "
                                 "rshared); use HostToContainer or rslave");
    if (oci_at(mount, "uidMappings") || has_option(mount, "idmap", "ridmap"))
        return error_config(err, "a guest cannot have an ID-mapped mount; leave out idmap");
    if (stat(source, &status) < 0)
        return error_config(err, "cannot find %s: %m; create it first", source);
    if (S_ISCHR(status.st_mode) &&
        (device = oci_guest_device(major(status.st_rdev), minor(status.st_rdev))))
        *found = json_string(device);
    else if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_config(err,
                            "a guest cannot have the host's %s %s; mount only files and folders",
                            S_ISSOCK(status.st_mode)   ? "socket"
                            : S_ISFIFO(status.st_mode) ? "FIFO"
                                                       : "device",
                            source);
    else if (takes_shared_memory(mount, &status, memory))
        *found = json_sprintf(POD_BUNDLES "/%s", memory->name);
    else if (grants_add_volume(grants, &volume, err) == 0)
        *found = json_sprintf(POD_GRANTS "/%s", volume.name);
    return *found ? 0 : -1;
}

static json_t *translate_mount(const json_t *mount, struct grants *grants,
                               struct shared_memory *memory, struct error *err)
{
    static const char *const kept[] = {"nosuid", "nodev", "noexec"};
    json_t *source = NULL;

    if (!oci_text_is(mount, "type", "bind") && !has_option(mount, "bind", "rbind")) {
        if (is_kernels(mount))
            return copy_kernel_mount(mount);
        error_set(err, ERROR_CONFIG,
                  "a guest cannot mount the host's %.50s; mount it on the host, and bind that",
                  oci_text(mount, "type") ?: "file system with no type");
        return NULL;
    }
    if (find_source(mount, grants, memory, &source, err) < 0)
        return NULL;

    json_t *options = json_pack("[ss]", "bind", has_option(mount, "ro", "rro") ? "ro" : "rw");
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++) {
        if (oci_lists(oci_at(mount, "options"), kept[i]))
            json_array_append_new(options, json_string(kept[i]));
    }
    return json_pack("{ss ss so so}", "destination", oci_text(mount, "destination"), "type", "bind",
                     "source", source, "options", options);
}

/* The guest could take `inner` away, and write the same files through the volume that it lies on.
 */
static int protect_within(const json_t *inner, const json_t *outer, const char *outer_name,
                          struct grants *grants, struct error *err)
{
    const char *place = path_within(oci_text(inner, "destination"), oci_text(outer, "destination"));
    char inner_source[PATH_MAX], outer_source[PATH_MAX];

    if (!place || !place[0] || !has_option(inner, "ro", "rro") || has_option(outer, "ro", "rro") ||
        !realpath(oci_text(inner, "source") ?: "", inner_source) ||
        !realpath(oci_text(outer, "source"), outer_source))
        return 0;

    const char *part = path_within(inner_source, outer_source);
    return part && strcmp(part, place) == 0
               ? grants_protect(grants, outer_name, part, inner_source, err)
               : 0;
}

static int protect_inner_mounts(const json_t *mounts, const json_t *translated,
                                struct grants *grants, struct error *err)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *name =
            skip_prefix(oci_text(json_array_get(translated, i), "source"), POD_GRANTS "/");

        for (size_t j = 0; name && j < json_array_size(mounts); j++) {
            if (protect_within(json_array_get(mounts, j), json_array_get(mounts, i), name, grants,
                               err) < 0)
                return -1;
        }
    }
    return 0;
}

json_t *oci_translate_mounts(const json_t *mounts, struct grants *grants,
                             struct shared_memory *memory, struct error *err)
{
    json_auto_t *translated = json_array();

    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *destination = oci_text(mount, "destination");

        if (!destination) {
            error_set(err, ERROR_CONFIG, "a mount has no destination; give it one");
            return NULL;
        }
        if (json_array_append_new(translated, translate_mount(mount, grants, memory, err)) < 0) {
            error_prefix(err, "the mount at %.200s", destination);
            return NULL;
        }
    }
    return protect_inner_mounts(mounts, translated, grants, err) < 0 ? NULL
                                                                     : json_incref(translated);
}
