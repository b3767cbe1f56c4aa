#include "client/keeper/snapshot.h"

#include "base/io.h"
#include "client/common/files.h"
#include "client/common/registry.h"
#include "client/keeper/api.h"
#include "client/keeper/huge_pages.h"
#include "client/keeper/manifest.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_MODE 0400

struct disk_file snapshot_disk_file(size_t index)
{
    struct disk_file file;

    snprintf(file.name, sizeof(file.name), "disk-%u.img", (unsigned)index);
    return file;
}

static int cannot_write(const char *name, struct error *err)
{
    return error_host(err, "cannot write %s: %m", name);
}

static int create_file(int directory_fd, const char *name)
{
    return openat(directory_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
}

static int copy_into(int directory_fd, const char *name, int from_fd, struct error *err)
{
    AUTO_CLOSE int fd = create_file(directory_fd, name);

    return fd < 0 || clone_file(from_fd, fd) < 0 ? cannot_write(name, err) : 0;
}

/* By the descriptor, so that the file that was checked is the file that is linked. */
static int link_into(int directory_fd, const char *name, int from_fd, struct error *err)
{
    if (linkat(AT_FDCWD, fd_path(from_fd).text, directory_fd, name, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    return copy_into(directory_fd, name, from_fd, err);
}

static int take_from_monitor(int saved_fd, int directory_fd, struct error *err)
{
    static const char *const names[] = {SNAPSHOT_STATE, SNAPSHOT_MEMORY};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_CLOSE int fd = open_regular(saved_fd, names[i], err);

        if (fd < 0)
            return error_prefix(err, "in what the monitor saved");
        fchmod(fd, FILE_MODE);
        if (link_into(directory_fd, names[i], fd, err) < 0)
            return -1;
    }
    return 0;
}

int snapshot_save_memory(struct keeper *keeper, int directory_fd, struct error *err)
{
    AUTO_CLOSE int saved_fd = api_create_snapshot(keeper, false, err);
    int result = saved_fd < 0 ? -1 : take_from_monitor(saved_fd, directory_fd, err);

    api_discard_snapshot(keeper);
    return result;
}

/* The read-only disks, or the others. */
static int save_disks(const struct disks *disks, bool read_only, int directory_fd,
                      struct error *err)
{
    for (size_t i = 0; i < disks->count; i++) {
        const struct disk *disk = &disks->items[i];
        struct disk_file file = snapshot_disk_file(i);

        if (disk->read_only == read_only &&
            (disk->immutable ? link_into : copy_into)(directory_fd, file.name, disk->fd, err) < 0)
            return -1;
    }
    return 0;
}

static int save_manifest(const struct keeper *keeper, bool diff, int directory_fd,
                         struct error *err)
{
    struct manifest manifest = {diff, keeper->cpus, keeper->memory_bytes, keeper->network.kind,
                                keeper->disks};
    AUTO_FREE char *text = manifest_format(&manifest);

    if (!text)
        return error_memory(err);
    AUTO_CLOSE int fd = create_file(directory_fd, MANIFEST_NAME);
    return fd < 0 || dprintf(fd, "%s\n", text) < 0 ? cannot_write(MANIFEST_NAME, err) : 0;
}

/* The guest stands still only for what it could change. */
static int save_guest(struct keeper *keeper, bool diff, int directory_fd, struct error *err)
{
    bool running = keeper->state == GUEST_RUNNING;
    struct error failure;

    if (running && api_set_paused(keeper, true, err) < 0)
        return -1;
    keeper->has_diff_base = false;
    /* The disks would lack what the saved guest believes that it has written. */
    AUTO_CLOSE int saved_fd = -1;
    if (keeper->loss.message[0])
        *err = keeper->loss;
    else
        saved_fd = api_create_snapshot(keeper, diff, err);
    int result = saved_fd < 0 ? -1 : save_disks(&keeper->disks, false, directory_fd, err);
    if (running && api_set_paused(keeper, false, &failure) < 0)
        keeper_end(keeper, THIMBLE_END_ERROR, "cannot resume the guest: %s", failure.message);
    if (result == 0)
        result = take_from_monitor(saved_fd, directory_fd, err);
    api_discard_snapshot(keeper);
    return result;
}

static int sync_files(int directory_fd, struct error *err)
{
    DIR *listing = list_directory(directory_fd);
    int result = listing && fsync(directory_fd) == 0 ? 0 : cannot_write("the directory", err);

    for (const char *name; result == 0 && (name = next_entry(listing));) {
        AUTO_CLOSE int fd = open_regular(directory_fd, name, err);

        if (fd < 0 || fsync(fd) < 0)
            result = cannot_write(name, err);
    }
    if (listing)
        closedir(listing);
    return result;
}

static bool belongs_in_snapshot(const char *name)
{
    for (size_t i = 0; i < DISKS_MAX; i++) {
        if (strcmp(name, snapshot_disk_file(i).name) == 0)
            return true;
    }
    return strcmp(name, SNAPSHOT_STATE) == 0 || strcmp(name, SNAPSHOT_MEMORY) == 0 ||
           strcmp(name, SNAPSHOT_DEFAULTS) == 0 || strcmp(name, MANIFEST_NAME) == 0;
}

/* Returns 1 if `path` holds a snapshot and nothing else, 0 if it is missing or empty, or -1. */
static int check_target(const char *path, bool diff, struct error *err)
{
    DIR *listing = opendir(path);
    const char *name;
    size_t count = 0;

    if (!listing)
        return errno == ENOENT ? 0 : error_config(err, "%m; name a new directory");
    while ((name = next_entry(listing)) && belongs_in_snapshot(name))
        count++;

    bool whole = faccessat(dirfd(listing), MANIFEST_NAME, F_OK, 0) == 0 &&
                 faccessat(dirfd(listing), SNAPSHOT_STATE, F_OK, 0) == 0;
    bool foreign = name || (count > 0 && !whole);
    closedir(listing);
    if (foreign)
        return error_config(err, "it holds other files than a snapshot's; name a new directory");
    if (diff && count > 0)
        return error_config(err, "a diff cannot replace a snapshot; name a new directory");
    return count > 0;
}

/* Afterwards `staging` is gone, or holds the earlier snapshot. */
static int publish(const char *staging, const char *path, bool diff, struct error *err)
{
    int replaces = check_target(path, diff, err);

    if (replaces < 0)
        return -1;
    if (renameat2(AT_FDCWD, staging, AT_FDCWD, path, replaces ? RENAME_EXCHANGE : 0) < 0)
        return error_host(err, "cannot put it in place: %m; name a new directory");

    AUTO_CLOSE int directory_fd = open_directory(AT_FDCWD, path);
    AUTO_CLOSE int parent_fd = open_directory(directory_fd, "..");
    return parent_fd >= 0 && fsync(parent_fd) < 0 ? cannot_write("its parent", err) : 0;
}

/* Follows links, so that it is the directory that is replaced, and drops final slashes. */
static int resolve_target(const char *given, char path[PATH_MAX], struct error *err)
{
    if (realpath(given, path))
        return 0;
    if (path_format(path, err, "%s", given) < 0)
        return -1;
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    return 0;
}

static int stage(struct keeper *keeper, const char *staging, bool diff, struct error *err)
{
    AUTO_CLOSE int directory_fd = open_directory(AT_FDCWD, staging);

    if (directory_fd < 0 || symlink(staging, REGISTRY_STAGING_LINK) < 0)
        return cannot_write(staging, err);
    if (save_disks(&keeper->disks, true, directory_fd, err) < 0 ||
        copy_into(directory_fd, SNAPSHOT_DEFAULTS, keeper->defaults_fd, err) < 0 ||
        save_manifest(keeper, diff, directory_fd, err) < 0 ||
        save_guest(keeper, diff, directory_fd, err) < 0 || sync_files(directory_fd, err) < 0)
        return -1;
    if (diff)
        return 0;

    AUTO_CLOSE int memory_fd = open_regular(directory_fd, SNAPSHOT_MEMORY, err);
    if (memory_fd < 0)
        return -1;
    huge_pages_gather(memory_fd, keeper->memory_bytes);
    return 0;
}

static int save(struct keeper *keeper, const char *given, bool diff, struct error *err)
{
    char path[PATH_MAX], staging[PATH_MAX];

    if (diff && !keeper->settings.track_dirty_pages)
        return error_config(err, "a diff needs a guest started with --track-dirty-pages");
    if (diff && !keeper->has_diff_base)
        return error_config(err, "a diff needs a snapshot to follow, with no sleep or failed "
                                 "snapshot since; take a full one");
    if (resolve_target(given, path, err) < 0 || check_target(path, diff, err) < 0 ||
        path_format(staging, err, "%.*s/.thimble-XXXXXX", (int)(strrchr(path, '/') - path), path) <
            0)
        return -1;
    if (!mkdtemp(staging))
        return error_config(err, "cannot write to its parent directory: %m");

    int result = stage(keeper, staging, diff, err) < 0 ? -1 : publish(staging, path, diff, err);
    remove_tree(AT_FDCWD, staging);
    unlink(REGISTRY_STAGING_LINK);
    keeper->has_diff_base |= result == 0;
    return result;
}

int snapshot_save(struct keeper *keeper, const char *path, bool diff, struct error *err)
{
    return save(keeper, path, diff, err) < 0 ? error_prefix(err, "snapshot %s", path) : 0;
}
