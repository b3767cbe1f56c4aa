#include "client/keeper/clone.h"

#include "base/io.h"
#include "client/common/files.h"
#include "client/keeper/manifest.h"
#include "client/keeper/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

static int read_manifest(int directory_fd, struct manifest *manifest, struct error *err)
{
    AUTO_CLOSE int fd = open_regular(directory_fd, MANIFEST_NAME, err);

    if (fd < 0)
        return errno == ENOENT ? error_config(err, "it has no " MANIFEST_NAME "; name a directory "
                                                   "that `thimble snapshot` made")
                               : -1;

    AUTO_FREE char *text = malloc(MANIFEST_MAX_BYTES);
    ssize_t length = text ? read_full(fd, text, MANIFEST_MAX_BYTES) : -1;
    if (length < 0)
        return error_host(err, "cannot read " MANIFEST_NAME ": %m");
    if (manifest_parse(text, (size_t)length, manifest, err) < 0)
        return -1;
    if (manifest->diff)
        return error_config(err, "it is a diff; join it to its base with `thimble merge`");
    return 0;
}

/* The monitor opens these itself, and would follow a link. */
static int check_monitors_files(int directory_fd, uint64_t memory_bytes, struct error *err)
{
    static const char *const names[] = {SNAPSHOT_STATE, SNAPSHOT_MEMORY};
    struct stat info;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (fstatat(directory_fd, names[i], &info, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(info.st_mode))
            return error_config(err, "%s is missing, or is not a plain file", names[i]);
    }
    if ((uint64_t)info.st_size != memory_bytes)
        return error_config(err, SNAPSHOT_MEMORY " has %jd bytes, not %" PRIu64 "; copy it again",
                            (intmax_t)info.st_size, memory_bytes);
    return 0;
}

/* A clone's size cannot change, so what a policy sets is a limit. */
static int check_limit(struct keeper *keeper, const char *name, uint64_t limit, uint64_t saved,
                       uint64_t unit, struct error *err)
{
    uint64_t units = (saved + unit - 1) / unit, allowed = (limit + unit - 1) / unit;
    const char *suffix = unit == MIB ? "M" : "";

    if (limit && allowed < units)
        return error_config(err, "it needs --%s %" PRIu64 "%s; allow that or leave the option out",
                            name, units, suffix);
    if (allowed > units)
        keeper_warn(keeper,
                    "a clone has the size of its snapshot, so --%s is %" PRIu64
                    "%s and not %" PRIu64 "%s; for more, take the snapshot of a larger guest",
                    name, units, suffix, allowed, suffix);
    return 0;
}

static int check_limits(struct keeper *keeper, const struct manifest *manifest, struct error *err)
{
    const struct settings *settings = &keeper->settings;

    if (check_limit(keeper, "cpus", settings->cpus, manifest->cpus, 1, err) < 0 ||
        check_limit(keeper, "memory", settings->memory_bytes, manifest->memory_bytes, MIB, err) < 0)
        return -1;
    return check_limit(keeper, "scratch", settings->scratch_bytes,
                       disks_scratch_bytes(&manifest->disks), MIB, err);
}

/* What a clone may reach is never the snapshot's to say: without --net, its link passes nothing. */
static int plan_link(struct keeper *keeper, enum link_kind saved, struct error *err)
{
    static const char *const advice[] = {
        [LINK_NONE] = "it has no link; leave out --net, or take it of a guest with one",
        [LINK_USER] = "its link is passt's; use --net user",
        [LINK_TAP] = "its link is a tap; give the clone its own with --net tap=NAME --address",
    };
    enum link_kind given = network_kind_of(&keeper->settings);

    if (given != saved && (given != LINK_NONE || saved != LINK_USER))
        return error_config(err, "%s", advice[saved]);
    return network_plan(keeper, saved, err);
}

/* The copy has no name, so that it goes with its last user, however that ends. */
static int private_copy(int from_fd, const char *name, struct error *err)
{
    AUTO_CLOSE int fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || unlink(name) < 0 || clone_file(from_fd, fd) < 0) {
        error_set(err, ERROR_HOST, "cannot copy %s: %m", name);
        return blame_state_directory(err);
    }
    return take_fd(&fd);
}

static int add_saved_disk(struct disks *disks, int directory_fd, struct disk disk,
                          struct error *err)
{
    struct disk_file file = snapshot_disk_file(disks->count);
    AUTO_CLOSE int fd = open_regular(directory_fd, file.name, err);

    if (fd < 0)
        return -1;
    disk.raw = true;
    disk.immutable = disk.read_only;
    disk.fd = disk.read_only ? take_fd(&fd) : private_copy(fd, file.name, err);
    return disk.fd < 0 ? -1 : disks_add_open(disks, file.name, disk, err);
}

/* Each --disk stands in for the saved one in its place. */
static int add_disks(struct keeper *keeper, int directory_fd, const struct disks *saved,
                     struct error *err)
{
    const struct text_list *given = &keeper->settings.disks;
    size_t used = 0;

    for (size_t i = 0; i < saved->count; i++) {
        const struct disk *wanted = &saved->items[i], *added = &keeper->disks.items[i];
        bool replaced = wanted->role == DISK_DATA && used < given->count;

        if (replaced ? disks_add_option(&keeper->disks, given->items[used++], err)
                     : add_saved_disk(&keeper->disks, directory_fd, *wanted, err))
            return -1;
        if (added->size_bytes != wanted->size_bytes || added->read_only != wanted->read_only)
            return error_config(
                err, "%s must be a %s disk of %" PRIu64 " bytes, as when it was taken", added->name,
                wanted->read_only ? "read-only" : "writable", wanted->size_bytes);
    }
    if (used < given->count)
        return error_config(
            err, "it has %zu disks for --disk to replace, and a clone cannot gain one", used);
    return 0;
}

static int add_defaults(int directory_fd, struct wire_buffer *defaults, struct error *err)
{
    AUTO_CLOSE int fd = open_regular(directory_fd, SNAPSHOT_DEFAULTS, err);
    AUTO_FREE char *storage = NULL;
    struct frame saved;

    if (fd < 0)
        return -1;
    if (frame_from_file(fd, CONTROL_DEFAULTS, &saved, &storage, err) < 0)
        return error_prefix(err, SNAPSHOT_DEFAULTS);
    wire_add_bytes(defaults, saved.payload, saved.length);
    return 0;
}

int clone_prepare(struct keeper *keeper, struct wire_buffer *defaults, struct error *err)
{
    AUTO_CLOSE int fd = open(keeper->settings.from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct manifest manifest;

    if (fd < 0)
        return error_config(err, "cannot open snapshot %s: %m", keeper->settings.from);
    if (read_manifest(fd, &manifest, err) < 0 ||
        check_monitors_files(fd, manifest.memory_bytes, err) < 0 ||
        check_limits(keeper, &manifest, err) < 0 || plan_link(keeper, manifest.link, err) < 0 ||
        add_disks(keeper, fd, &manifest.disks, err) < 0 || add_defaults(fd, defaults, err) < 0)
        return error_prefix(err, "snapshot %s", keeper->settings.from);
    keeper->cpus = manifest.cpus;
    keeper->memory_bytes = manifest.memory_bytes;
    keeper->has_diff_base = true;
    return take_fd(&fd);
}

int clone_check_unchanged(const struct keeper *keeper, int directory_fd, struct error *err)
{
    struct stat opened, now;

    if (fstat(directory_fd, &opened) < 0 || stat(keeper->settings.from, &now) < 0 ||
        opened.st_dev != now.st_dev || opened.st_ino != now.st_ino)
        return error_busy(err, "snapshot %s was replaced while it was being cloned; try again",
                          keeper->settings.from);
    return 0;
}
