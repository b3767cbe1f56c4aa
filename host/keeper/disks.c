#include "host/keeper/disks.h"

#include "host/common/values.h"
#include "host/image/image.h"
#include "host/keeper/guest_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

int disks_add_open(struct disks *disks, const char *name, struct guest_disk disk, struct error *err)
{
    AUTO_CLOSE int fd = disk.fd;
    struct stat info;

    if (fstat(fd, &info) < 0 || (!S_ISREG(info.st_mode) && !S_ISBLK(info.st_mode)))
        return error_config(err, "disk %s is not a file or a block device; name a raw image", name);
    disk.size_bytes = (uint64_t)(S_ISREG(info.st_mode) ? info.st_size : lseek(fd, 0, SEEK_END));
    disk.name = strdup(name);
    if (!disk.name)
        return error_memory(err);
    disk.fd = take_fd(&fd);
    disks->items[disks->count++] = disk;
    return 0;
}

int disks_add_path(struct disks *disks, const char *path, struct guest_disk disk, struct error *err)
{
    disk.fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (disk.fd < 0)
        return error_config(err, "cannot open disk %s: %m; check the path", path);
    return disks_add_open(disks, path, disk, err);
}

int disks_add_option(struct disks *disks, const char *text, struct error *err)
{
    struct disk_spec spec;

    if (parse_disk(text, &spec, err) < 0)
        return -1;
    return disks_add_path(disks, spec.path,
                          (struct guest_disk){.role = DISK_DATA,
                                              .read_only = spec.read_only,
                                              .direct = spec.direct,
                                              .raw = spec.raw,
                                              .persistent = !spec.read_only},
                          err);
}

bool disks_root_has_partitions(const struct disks *disks)
{
    return disks->root_type && strcmp(disks->root_type, IMAGE_TYPE_DISK) == 0;
}

bool disks_any_persistent(const struct disks *disks)
{
    for (size_t i = 0; i < disks->count; i++) {
        if (disks->items[i].persistent)
            return true;
    }
    return false;
}

uint64_t disks_scratch_bytes(const struct disks *disks)
{
    const struct guest_disk *last = &disks->items[disks->count - 1];

    return last->role == DISK_SCRATCH ? last->size_bytes : 0;
}

void disk_explain_loss(const struct guest_disk *disk, int number, struct error *err)
{
    bool is_full = number == ENOSPC || number == EDQUOT;

    errno = number;
    if (number == ECANCELED) {
        error_set(err, ERROR_HOST,
                  "the host could not start a thread to read or write %.700s; raise the limit on "
                  "processes (ulimit -u, or the cgroup's pids.max)",
                  disk->name);
        return;
    }
    if (!disk->persistent) {
        error_set(err, ERROR_HOST, "writes of the guest's to %.300s were lost: %m", disk->name);
        if (is_full)
            blame_state_directory(err);
        return;
    }
    error_set(
        err, ERROR_HOST,
        "writes of the guest's to %.700s were lost: %m; what it had synced before is kept; %s",
        disk->name, is_full ? "make room on that file system" : "check the host's disk");
}

static int try_lock(const struct guest_disk *disk)
{
    return flock(disk->fd, (disk->read_only ? LOCK_SH : LOCK_EX) | LOCK_NB);
}

static bool is_taken(const struct guest_disk *disk)
{
    if (try_lock(disk) < 0)
        return true;
    flock(disk->fd, LOCK_UN);
    return false;
}

bool disks_any_taken(const struct disks *disks)
{
    for (const struct guest_disk *disk = disks->items; disk < disks->items + disks->count; disk++) {
        if ((disk->role == DISK_DATA || disk->persistent) && is_taken(disk))
            return true;
    }
    return false;
}

bool disks_any_being_written(const struct disks *disks)
{
    for (const struct guest_disk *disk = disks->items; disk < disks->items + disks->count; disk++) {
        if (!disk->read_only && is_taken(disk))
            return true;
    }
    return false;
}

int disks_set_locked(const struct disks *disks, bool locked, struct error *err)
{
    for (const struct guest_disk *disk = disks->items; disk < disks->items + disks->count; disk++) {
        if (!locked)
            flock(disk->fd, LOCK_UN);
        else if (try_lock(disk) < 0)
            return error_host(err, "another guest has taken disk %s", disk->name);
    }
    return 0;
}

static struct fd_path monitors_path(size_t index)
{
    return fd_path(MONITOR_FD_DISKS + (int)index);
}

void disks_add_arguments(const struct disks *disks, struct arguments *arguments)
{
    for (size_t i = 0; i < disks->count; i++) {
        const struct guest_disk *disk = &disks->items[i];

        arguments_add(arguments, "--disk");
        arguments_add(arguments, "%s%s%s%s", monitors_path(i).text, disk->read_only ? ",ro" : "",
                      disk->direct ? ",direct" : "", disk->raw ? ",raw" : "");
    }
}

void disks_add_setup(const struct disks *disks, bool are_new, struct wire_buffer *request)
{
    char last[] = "/dev/vda", seed[] = "/dev/vda";

    seed[strlen(seed) - 1] = (char)('a' + disks->seed_index);
    last[strlen(last) - 1] = (char)('a' + disks->count - 1);
    wire_add_text(request, "root", "/dev/vda");
    wire_add_text(request, "root_type", disks->root_type);
    wire_add_text(request, "cloud_seed", disks->seed_index ? seed : NULL);
    wire_add_text(request, "scratch", disks_scratch_bytes(disks) ? last : NULL);
    for (size_t i = 0; are_new && i < disks->count; i++)
        wire_add_number(request, "disk_bytes", disks->items[i].size_bytes);
}

void disks_name_in_message(const struct disks *disks, const char *message, char *named, size_t size)
{
    size_t length = 0;

    while (*message && length + 1 < size) {
        const char *rest = NULL;
        size_t index = disks->count;

        /* From the last, so that descriptor 1 is not taken for the start of descriptor 10. */
        while (index > 0 && !rest)
            rest = skip_prefix(message, monitors_path(--index).text);
        if (rest) {
            length +=
                (size_t)snprintf(named + length, size - length, "%s", disks->items[index].name);
            message = rest;
        } else {
            named[length++] = *message++;
        }
    }
    named[min_u64(length, size - 1)] = '\0';
}
