#include "host/keeper/clone.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/keeper/manifest.h"
#include "host/keeper/snapshot_job.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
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
static int check_limit(struct wire_buffer *warnings, const char *name, uint64_t limit,
                       uint64_t saved, uint64_t unit, struct error *err)
{
    uint64_t units = (saved + unit - 1) / unit, allowed = (limit + unit - 1) / unit;
    const char *suffix = unit == MIB ? "M" : "";
    char warning[256];

    if (!limit)
        return 0;
    if (allowed < units)
        return error_config(err, "it needs --%s %" PRIu64 "%s; allow that or leave the option out",
                            name, units, suffix);
    snprintf(warning, sizeof(warning),
             "a clone has the size of its snapshot, so --%s is %" PRIu64 "%s and not %" PRIu64
             "%s; for more, take the snapshot of a larger guest",
             name, units, suffix, allowed, suffix);
    wire_add_text(warnings, "warning", allowed > units ? warning : NULL);
    return 0;
}

static int check_limits(const struct settings *settings, const struct manifest *manifest,
                        struct wire_buffer *warnings, struct error *err)
{
    if (check_limit(warnings, "cpus", settings->cpus, manifest->cpus, 1, err) < 0 ||
        check_limit(warnings, "memory", settings->memory_bytes, manifest->memory_bytes, MIB, err) <
            0)
        return -1;
    return check_limit(warnings, "scratch", settings->scratch_bytes,
                       disks_scratch_bytes(&manifest->disks), MIB, err);
}

/* What a clone may reach is never the snapshot's to say: without --net, its link passes nothing. */
static int plan_link(struct guest_plan *plan, enum link_kind saved, struct error *err)
{
    static const char *const advice[] = {
        [LINK_NONE] = "it has no link; leave out --net, or take it of a guest with one",
        [LINK_USER] = "its link is passt's; use --net user",
        [LINK_TAP] = "its link is a tap; give the clone its own with --net tap=NAME --address",
    };
    enum link_kind given = link_kind_of(&plan->settings);

    if (given != saved && (given != LINK_NONE || saved != LINK_USER))
        return error_config(err, "%s", advice[saved]);
    return link_plan_make(&plan->link, &plan->settings, saved, err);
}

int clone_plan_machine(struct guest_plan *plan, const struct manifest *manifest,
                       struct wire_buffer *warnings, struct error *err)
{
    plan->cpus = manifest->cpus;
    plan->memory_bytes = manifest->memory_bytes;
    return check_limits(&plan->settings, manifest, warnings, err) < 0
               ? -1
               : plan_link(plan, manifest->link, err);
}

static int cannot_copy(const char *name, struct error *err)
{
    error_set(err, ERROR_HOST, "cannot copy %s: %m", name);
    return blame_state_directory(err);
}

/* Unless it may outlast the keeper, the copy has no name, so that it goes with its last user. */
static int make_empty_copy(int from_fd, const char *name, bool keeps_name, struct error *err)
{
    AUTO_CLOSE int fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || (!keeps_name && unlink(name) < 0) ||
        ftruncate(fd, lseek(from_fd, 0, SEEK_END)) < 0)
        return cannot_copy(name, err);
    return take_fd(&fd);
}

static int add_saved_disk(struct clone *clone, struct guest_plan *plan, struct guest_disk disk,
                          struct error *err)
{
    struct disks *disks = &plan->disks;
    struct snapshot_disk_name file = snapshot_disk_file(disks->count);
    AUTO_CLOSE int fd = open_regular(clone->directory_fd, file.name, err);

    disk.immutable = disk.read_only && fd >= 0;
    /* Only a keeper has written a fork's snapshot, so its links can be followed. */
    if (fd < 0 && plan->parent &&
        (fd = openat(clone->directory_fd, file.name, O_RDONLY | O_CLOEXEC)) < 0)
        return error_host(err, "cannot open a disk of guest %s: %m; check that it still runs",
                          plan->parent);
    if (fd < 0)
        return -1;
    disk.raw = true;
    disk.fd = disk.read_only ? take_fd(&fd) : make_empty_copy(fd, file.name, plan->detached, err);
    clone->source_fds[disks->count] = take_fd(&fd);
    return disk.fd < 0 ? -1 : disks_add_open(disks, file.name, disk, err);
}

/* Each --disk stands in for the saved one in its place. */
static int add_disks(struct clone *clone, struct guest_plan *plan, const struct disks *saved,
                     struct error *err)
{
    const struct text_list *given = &plan->settings.disks;
    size_t used = 0;

    for (size_t i = 0; i < saved->count; i++) {
        const struct guest_disk *wanted = &saved->items[i], *added = &plan->disks.items[i];
        bool replaced = wanted->role == DISK_DATA && used < given->count;

        if (replaced ? disks_add_option(&plan->disks, given->items[used++], err)
                     : add_saved_disk(clone, plan, *wanted, err))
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

int clone_plan(struct clone *clone, struct guest_plan *plan, struct wire_buffer *defaults,
               struct wire_buffer *warnings, struct error *err)
{
    const char *path = plan->settings.from;
    int fd = clone->directory_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct manifest manifest;

    if (fd < 0 && plan->parent)
        return error_coded(err, THIMBLE_ERROR_ENDED, "guest %s ended while it was being forked",
                           plan->parent);
    if (fd < 0)
        return error_config(err, "cannot open snapshot %s: %m", path);
    memset(clone->source_fds, -1, sizeof(clone->source_fds));
    clone->disks = &plan->disks;
    if (read_manifest(fd, &manifest, err) < 0 ||
        check_monitors_files(fd, manifest.memory_bytes, err) < 0 ||
        clone_plan_machine(plan, &manifest, warnings, err) < 0 ||
        add_disks(clone, plan, &manifest.disks, err) < 0 || add_defaults(fd, defaults, err) < 0)
        return plan->parent ? error_prefix(err, "the snapshot of guest %s", plan->parent)
                            : error_prefix(err, "snapshot %s", path);
    return 0;
}

static int copy_disks(void *context, int channel_fd, struct error *err)
{
    const struct clone *clone = context;

    (void)channel_fd;
    for (size_t i = 0; i < clone->disks->count; i++) {
        const struct guest_disk *disk = &clone->disks->items[i];

        if (clone->source_fds[i] >= 0 && clone_file(clone->source_fds[i], disk->fd) < 0)
            return cannot_copy(disk->name, err);
    }
    return 0;
}

enum step_result clone_copy_disks(struct clone *clone, struct job *job, struct error *err)
{
    struct job_task task = {clone, copy_disks};

    _Static_assert(2 * DISKS_MAX < JOB_FDS_MAX, "each disk has a source");
    for (size_t i = 0; i < clone->disks->count; i++) {
        if (clone->source_fds[i] >= 0) {
            task.fds[task.fd_count++] = clone->source_fds[i];
            task.fds[task.fd_count++] = clone->disks->items[i].fd;
        }
    }
    return task.fd_count > 0 ? job_start(job, &task, err) : STEP_DONE;
}

int clone_finish(struct clone *clone, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = take_fd(&clone->directory_fd);
    struct stat opened, now;

    for (size_t i = 0; i < clone->disks->count; i++)
        close_fd(&clone->source_fds[i]);
    if (fstat(fd, &opened) < 0 || stat(path, &now) < 0 || opened.st_dev != now.st_dev ||
        opened.st_ino != now.st_ino)
        return error_busy(err, "snapshot %s was replaced while it was being cloned; try again",
                          path);
    return 0;
}
