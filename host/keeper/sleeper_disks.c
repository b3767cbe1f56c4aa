#include "host/keeper/sleeper_disks.h"

#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/common/sleeper_files.h"
#include "host/keeper/snapshot_job.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Such a root is copied: the built-in one, above all, changes when Thimble is upgraded. */
#define SMALL_ROOT_BYTES (64 * MIB)

/* `disk_kind` is the role, and these. */
enum disk_kind_bit {
    KIND_ROLE = 0x3,
    KIND_READ_ONLY = 0x4,
    KIND_DIRECT = 0x8,
    KIND_RAW = 0x10,
    KIND_IMMUTABLE = 0x20,
    KIND_PERSISTENT = 0x40,
};

static uint64_t kind_of(const struct guest_disk *disk)
{
    return disk->role | disk->read_only * KIND_READ_ONLY | disk->direct * KIND_DIRECT |
           disk->raw * KIND_RAW | disk->immutable * KIND_IMMUTABLE |
           disk->persistent * KIND_PERSISTENT;
}

static struct guest_disk disk_of_kind(uint64_t kind)
{
    return (struct guest_disk){.role = (enum disk_role)(kind & KIND_ROLE),
                               .read_only = kind & KIND_READ_ONLY,
                               .direct = kind & KIND_DIRECT,
                               .raw = kind & KIND_RAW,
                               .immutable = kind & KIND_IMMUTABLE,
                               .persistent = kind & KIND_PERSISTENT};
}

/* A block device keeps no such time. */
static uint64_t written_ns(const struct stat *info)
{
    uint64_t time_ns = (uint64_t)info->st_mtim.tv_sec * NS_PER_S + (uint64_t)info->st_mtim.tv_nsec;

    return S_ISREG(info->st_mode) ? time_ns : 0;
}

static bool find_path(int fd, char path[PATH_MAX])
{
    ssize_t length = readlink(fd_path(fd).text, path, PATH_MAX - 1);
    struct stat opened, named;

    path[length < 0 ? 0 : length] = '\0';
    return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* `path` begins as the disk's place in the sleeper's directory, and ends as where it can be found.
 */
static int keep_disk(const struct guest_disk *disk, char path[PATH_MAX])
{
    bool is_users = !disk->immutable && (disk->read_only || disk->persistent);
    bool is_small_root = disk->role == DISK_ROOT && disk->size_bytes <= SMALL_ROOT_BYTES;
    char found[PATH_MAX];

    unlink(path);
    if (!is_users &&
        linkat(AT_FDCWD, fd_path(disk->fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    if (!is_small_root && find_path(disk->fd, found)) {
        memcpy(path, found, strlen(found) + 1);
        return 0;
    }

    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);
    return fd < 0 ? -1 : clone_file(disk->fd, fd);
}

int sleeper_disks_save(const struct disks *disks, struct wire_buffer *mark, struct error *err)
{
    for (size_t i = 0; i < disks->count; i++) {
        const struct guest_disk *disk = &disks->items[i];
        char path[PATH_MAX];
        struct stat info;

        path_format(path, err, SLEEPER_DIRECTORY "/%s", snapshot_disk_file(i).name);
        /* The monitor has synced the data, but not the time of its last write. */
        if ((!disk->read_only && fsync(disk->fd) < 0) || keep_disk(disk, path) < 0 ||
            stat(path, &info) < 0)
            return error_host(err, "cannot keep disk %s: %m", disk->name);
        wire_add_text(mark, "disk_path", path);
        wire_add_text(mark, "disk_name", disk->name);
        wire_add_number(mark, "disk_kind", kind_of(disk));
        wire_add_number(mark, "disk_bytes", disk->size_bytes);
        wire_add_number(mark, "disk_written_ns", written_ns(&info));
    }
    return 0;
}

/* `fields` begins with that disk's. */
static int open_disk(struct disks *disks, const struct frame *fields, struct error *err)
{
    const char *path = frame_text(fields, "disk_path"), *name = frame_text(fields, "disk_name");
    struct guest_disk disk = disk_of_kind(frame_number(fields, "disk_kind", 0));
    struct stat info;

    if (!name || disks->count == DISKS_MAX)
        return error_host(err, "its list of disks is damaged");
    disk.fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (disk.fd < 0)
        return error_config(err, "cannot open disk %s: %m; put it back", path);
    if (disks_add_open(disks, name, disk, err) < 0)
        return -1;

    const struct guest_disk *added = &disks->items[disks->count - 1];
    if (fstat(added->fd, &info) < 0 || added->size_bytes != frame_number(fields, "disk_bytes", 0) ||
        written_ns(&info) != frame_number(fields, "disk_written_ns", 0))
        return error_config(err,
                            "disk %s has changed while the guest slept, and what the guest "
                            "remembers of it would damage it; stop the guest, and start a new one",
                            name);
    return 0;
}

int sleeper_disks_open(struct disks *disks, const struct frame *mark, struct error *err)
{
    int result = 0;

    for (const char *path = NULL; result == 0 && (path = frame_next(mark, "disk_path", path));) {
        const char *start = path - strlen("disk_path=");
        struct frame fields = {mark->type, start, (uint32_t)(mark->payload + mark->length - start)};

        result = open_disk(disks, &fields, err);
    }
    if (result == 0 && disks->count == 0)
        return error_host(err, "its list of disks is damaged");
    if (result == 0 && disks_set_locked(disks, true, err) == 0)
        return 0;
    for (; disks->count > 0; disks->count--) {
        close(disks->items[disks->count - 1].fd);
        free(disks->items[disks->count - 1].name);
    }
    return -1;
}
