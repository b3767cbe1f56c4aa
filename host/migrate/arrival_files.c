#include "host/migrate/arrival_files.h"

#include "host/keeper/guest_files.h"
#include "host/keeper/snapshot_job.h"
#include "host/migrate/known_images.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* A link to the file that this host has for a disk. */
struct known_link {
    char path[sizeof(INCOMING_DIRECTORY "/known-4294967295")];
};

static struct known_link known_link(size_t index)
{
    struct known_link link;

    snprintf(link.path, sizeof(link.path), INCOMING_DIRECTORY "/known-%u", (unsigned)index);
    return link;
}

static int check_options(const struct disks *disks, const struct settings *settings,
                         struct error *err)
{
    size_t data_count = disks->count - 1 - (disks->items[disks->count - 1].role == DISK_SCRATCH);

    if (settings->disks.count > data_count)
        return error_config(err, "the guest has %zu disks for --disk to hold, and cannot gain one",
                            data_count);
    if (settings->workspace && disks_scratch_bytes(disks) == 0)
        return error_config(err, "the guest keeps its writes in memory, and cannot gain a "
                                 "workspace; leave out --workspace");
    return 0;
}

/* The path is empty if the user has named no file for that disk. */
static int find_option(const struct disks *disks, size_t index, const struct settings *settings,
                       struct disk_spec *spec, struct error *err)
{
    const struct guest_disk *disk = &disks->items[index];

    *spec = (struct disk_spec){.read_only = disk->read_only};
    if (disk->role == DISK_SCRATCH && settings->workspace &&
        path_format(spec->path, err, "%s", settings->workspace) < 0)
        return -1;
    if (disk->role == DISK_DATA && index <= settings->disks.count &&
        parse_disk(settings->disks.items[index - 1], spec, err) < 0)
        return -1;
    if (spec->read_only != disk->read_only)
        return error_config(err, "%.500s is for a %s disk of the guest's; %s", spec->path,
                            disk->read_only ? "read-only" : "writable",
                            disk->read_only ? "add ,ro" : "leave out ,ro");
    return 0;
}

int arrival_find_images(const struct offer *offer, const struct settings *settings,
                        struct error *err)
{
    const struct disks *disks = &offer->manifest.disks;

    if (check_options(disks, settings, err) < 0)
        return -1;
    for (size_t i = 0; i < disks->count; i++) {
        uint64_t size_bytes = disks->items[i].size_bytes;
        const char *digest = offer->digests[i];
        struct disk_spec spec;
        struct stat info;

        if (find_option(disks, i, settings, &spec, err) < 0)
            return -1;

        bool is_here = spec.path[0] && lstat(spec.path, &info) == 0;
        if (is_here && !(digest && image_matches(spec.path, size_bytes, digest)))
            return error_config(err,
                                "%.500s exists%s, and a migration replaces no file; remove it, or "
                                "name a new one",
                                spec.path, digest ? " with other content" : "");
        if (!spec.path[0] && digest)
            is_here = known_images_find(size_bytes, digest, spec.path);
        if (is_here && symlink(spec.path, known_link(i).path) < 0)
            return error_host(err, "cannot note where %.500s is: %m", spec.path);
    }
    return 0;
}

/* A user's file has no name until the guest is here, so a migration that fails leaves none. */
static int create_disk(const char *given, const char *own_name, uint64_t size_bytes,
                       struct error *err)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", given);
    AUTO_CLOSE int fd = given[0] ? open(dirname(copy), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600)
                                 : open(own_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && ftruncate(fd, (off_t)size_bytes) == 0)
        return take_fd(&fd);
    if (given[0])
        return error_config(err, "cannot make %.500s: %m; name a file in a local directory", given);
    error_set(err, ERROR_HOST, "cannot make a disk of %" PRIu64 " bytes: %m", size_bytes);
    return blame_state_directory(err);
}

static int add_disk(struct arrival *arrival, size_t index, struct error *err)
{
    const struct disks *offered = &arrival->offer.manifest.disks;
    struct snapshot_disk_name own = snapshot_disk_file(index);
    struct guest_disk disk = offered->items[index];
    struct disks *disks = &arrival->plan->disks;
    int *intake_fd = &arrival->intake.fds[index + 1];
    struct disk_spec spec;
    struct stat info;

    if (find_option(offered, index, &arrival->plan->settings, &spec, err) < 0)
        return -1;

    const char *name = spec.path[0] ? spec.path : own.name;
    disk.raw = true;
    disk.direct = spec.direct;
    disk.persistent = spec.path[0] && !disk.read_only;
    disk.immutable = !spec.path[0] && disk.read_only;
    *intake_fd = -1;
    if (lstat(known_link(index).path, &info) == 0) {
        disk.fd = open(known_link(index).path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    } else {
        if ((*intake_fd = create_disk(spec.path, own.name, disk.size_bytes, err)) < 0)
            return -1;
        if (spec.path[0] && !(arrival->destinations[index] = strdup(spec.path)))
            return error_memory(err);
        disk.fd = open(fd_path(*intake_fd).text, O_RDONLY | O_CLOEXEC);
    }
    if (disk.fd < 0)
        return error_host(err, "cannot open disk %.500s: %m; try again", name);
    return disks_add_open(disks, name, disk, err);
}

int arrival_add_disks(struct arrival *arrival, struct wire_buffer *warnings, struct error *err)
{
    bool loses_keeping = false;

    for (size_t i = 0; i < arrival->offer.manifest.disks.count; i++) {
        if (add_disk(arrival, i, err) < 0)
            return -1;
        loses_keeping |=
            (arrival->offer.kept & BIT(i)) && !arrival->plan->disks.items[i].persistent;
    }
    wire_add_text(warnings, "warning",
                  loses_keeping
                      ? "no --workspace or --disk here names a file for a disk that outlasted the "
                        "guest on its old host, so that disk now ends with the guest; use `thimble "
                        "cp` or `thimble snapshot` to keep its files"
                      : NULL);
    return 0;
}

/* All the targets that share a file system with this one count against it. */
static int check_room_of(const struct arrival *arrival, size_t target, struct error *err)
{
    const int *fds = arrival->intake.fds;
    const char *destination = target == TARGET_MEMORY ? NULL : arrival->destinations[target - 1];
    uint64_t needed_bytes = 0;
    struct stat own, other;
    struct statvfs room;

    if (fstat(fds[target], &own) < 0 || fstatvfs(fds[target], &room) < 0 || room.f_blocks == 0)
        return 0;
    for (size_t i = 0; i <= arrival->plan->disks.count; i++) {
        if (fstat(fds[i], &other) == 0 && other.st_dev == own.st_dev)
            needed_bytes += arrival->offer.used_bytes[i];
    }
    if (needed_bytes <= room.f_bavail * room.f_frsize)
        return 0;
    error_set(err, ERROR_HOST, "the guest needs %" PRIu64 " MiB, and %" PRIu64 " MiB are free",
              align_up(needed_bytes, MIB) / MIB, (uint64_t)(room.f_bavail * room.f_frsize / MIB));
    return destination ? error_prefix(err, "make room for %.500s", destination)
                       : blame_state_directory(err);
}

int arrival_check_room(const struct arrival *arrival, struct error *err)
{
    for (size_t target = 0; target <= arrival->plan->disks.count; target++) {
        if (arrival->intake.fds[target] >= 0 && check_room_of(arrival, target, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_name_of(const char *path, int fd)
{
    struct stat named, opened;

    return stat(path, &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

/*
 * A descriptor that was opened before the file had a name never shows that name in /proc, where a
 * sleeping guest's disks are looked up. So the keeper's is opened again.
 */
static int name_file(const struct arrival *arrival, size_t index)
{
    const char *path = arrival->destinations[index];
    int disk_fd = arrival->plan->disks.items[index].fd;

    if (linkat(AT_FDCWD, fd_path(disk_fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
        return -1;

    errno = EEXIST; /* If another file has taken the name already. */
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || !is_name_of(fd_path(fd).text, disk_fd))
        return -1;
    return dup3(fd, disk_fd, O_CLOEXEC) < 0 ? -1 : 0;
}

int arrival_name_files(struct arrival *arrival, struct error *err)
{
    char *const *paths = arrival->destinations;
    size_t count = arrival->plan->disks.count, named = 0;

    while (named < count && (!paths[named] || name_file(arrival, named) == 0))
        named++;
    if (named == count)
        return 0;
    error_set(err, ERROR_CONFIG, "cannot make %.500s: %m; name a new file", paths[named]);
    for (size_t i = 0; i <= named; i++) {
        if (paths[i] && is_name_of(paths[i], arrival->plan->disks.items[i].fd))
            unlink(paths[i]);
    }
    return -1;
}
