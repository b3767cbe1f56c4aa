#include "host/keeper/snapshot_job.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/registry.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/huge_pages.h"
#include "host/keeper/manifest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#define FILE_MODE 0400

struct snapshot_task {
    const struct guest_plan *plan;
    const char *given;
    bool diff, is_for_forks;
    pid_t keeper_pid;
    char path[PATH_MAX], staging[PATH_MAX];
};

struct snapshot_disk_name snapshot_disk_file(size_t index)
{
    struct snapshot_disk_name file;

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

static int take_from_monitor(int directory_fd, struct error *err)
{
    static const char *const names[] = {SNAPSHOT_STATE, SNAPSHOT_MEMORY};
    AUTO_CLOSE int saved_fd = open_directory(AT_FDCWD, SAVED_DIRECTORY);

    if (saved_fd < 0)
        return error_host(err, "cannot open what the monitor saved: %m");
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

/* A fork takes a hard link for a file that nobody changes, and a symbolic one for any other. */
static int share_disk(const struct snapshot_task *task, const struct guest_disk *disk,
                      int directory_fd, const char *name, struct error *err)
{
    char target[sizeof("/proc/2147483647/fd/2147483647")];

    if (disk->immutable &&
        linkat(AT_FDCWD, fd_path(disk->fd).text, directory_fd, name, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    snprintf(target, sizeof(target), "/proc/%d/fd/%d", task->keeper_pid, disk->fd);
    return symlinkat(target, directory_fd, name) < 0 ? cannot_write(name, err) : 0;
}

/* The read-only disks, or the others. */
static int save_disks(const struct snapshot_task *task, bool read_only, int directory_fd,
                      struct error *err)
{
    const struct disks *disks = &task->plan->disks;

    for (size_t i = 0; i < disks->count; i++) {
        const struct guest_disk *disk = &disks->items[i];
        struct snapshot_disk_name file = snapshot_disk_file(i);

        if (disk->read_only != read_only)
            continue;
        if (read_only && task->is_for_forks
                ? share_disk(task, disk, directory_fd, file.name, err)
                : (disk->immutable ? link_into : copy_into)(directory_fd, file.name, disk->fd, err))
            return -1;
    }
    return 0;
}

static int save_manifest(const struct guest_plan *plan, bool diff, int directory_fd,
                         struct error *err)
{
    struct manifest manifest = {diff, plan->cpus, plan->memory_bytes, plan->link.kind, plan->disks};
    AUTO_FREE char *text = manifest_format(&manifest);

    if (!text)
        return error_memory(err);
    AUTO_CLOSE int fd = create_file(directory_fd, MANIFEST_NAME);
    return fd < 0 || dprintf(fd, "%s\n", text) < 0 ? cannot_write(MANIFEST_NAME, err) : 0;
}

int snapshot_sync_files(int directory_fd, struct error *err)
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

/* The link comes before the directory, so that no crash can leave one that nobody knows of. */
static int prepare_snapshot(void *context, struct error *err)
{
    struct snapshot_task *task = context;
    uint64_t number;

    if (resolve_target(task->given, task->path, err) < 0 ||
        check_target(task->path, task->diff, err) < 0)
        return -1;
    if (getrandom(&number, sizeof(number), 0) != sizeof(number))
        return error_host(err, "cannot get random bytes: %m");
    if (path_format(task->staging, err, "%.*s/.thimble-%" PRIx64,
                    (int)(strrchr(task->path, '/') - task->path), task->path, number) < 0)
        return -1;
    return registry_note_staging(task->staging, err);
}

/* The guest stands still only between the checkpoints, for what it could change. */
static int write_snapshot(void *context, int channel_fd, struct error *err)
{
    const struct snapshot_task *task = context;
    const struct guest_plan *plan = task->plan;
    AUTO_CLOSE int fd = -1;

    if (mkdir(task->staging, 0700) < 0 || (fd = open_directory(AT_FDCWD, task->staging)) < 0)
        return error_config(err, "cannot write to its parent directory: %m");
    if (save_disks(task, true, fd, err) < 0 ||
        copy_into(fd, SNAPSHOT_DEFAULTS, plan->defaults_fd, err) < 0 ||
        save_manifest(plan, task->diff, fd, err) < 0 || job_checkpoint(channel_fd, err) < 0 ||
        save_disks(task, false, fd, err) < 0 ||
        (task->is_for_forks && share_plan_save(&plan->shares, fd, err) < 0) ||
        job_checkpoint(channel_fd, err) < 0 || take_from_monitor(fd, err) < 0 ||
        (!task->is_for_forks && snapshot_sync_files(fd, err) < 0))
        return -1;

    AUTO_CLOSE int memory_fd = open_regular(fd, SNAPSHOT_MEMORY, err);
    if (memory_fd < 0)
        return -1;
    if (!task->diff)
        huge_pages_gather(memory_fd, plan->memory_bytes);
    if (task->is_for_forks)
        return rename(task->staging, task->path) < 0 ? cannot_write("its snapshot", err) : 0;
    return publish(task->staging, task->path, task->diff, err);
}

static void clean_up_snapshot(void *context, bool succeeded)
{
    const struct snapshot_task *task = context;

    (void)succeeded;
    remove_tree(AT_FDCWD, SAVED_DIRECTORY);
    remove_tree(AT_FDCWD, task->staging);
    unlink(REGISTRY_STAGING_LINK);
}

enum step_result snapshot_job_start(struct job *job, const struct guest_plan *plan,
                                    const struct life_request *request, struct error *err)
{
    struct snapshot_task snapshot = {plan, request->path, request->diff, request->is_for_forks,
                                     getpid()};
    struct job_task task = {&snapshot, write_snapshot, prepare_snapshot, clean_up_snapshot};

    task.fds[task.fd_count++] = plan->defaults_fd;
    if (plan->shares.count > 0)
        task.fds[task.fd_count++] = plan->shares.channel_fd;
    for (size_t i = 0; i < plan->disks.count; i++)
        task.fds[task.fd_count++] = plan->disks.items[i].fd;
    return job_start(job, &task, err);
}

static int prepare_sleep(void *context, struct error *err)
{
    (void)context;
    remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
    if (mkdir(ASLEEP_DIRECTORY, 0700) == 0)
        return 0;
    error_set(err, ERROR_HOST, "%m");
    return blame_state_directory(err);
}

static int write_sleep(void *context, int channel_fd, struct error *err)
{
    AUTO_CLOSE int fd = open_directory(AT_FDCWD, ASLEEP_DIRECTORY);

    (void)context;
    if (job_checkpoint(channel_fd, err) < 0 || take_from_monitor(fd, err) < 0)
        return -1;

    /* The host's page cache would otherwise go on holding the guest's memory. */
    AUTO_CLOSE int memory_fd = open_regular(fd, SNAPSHOT_MEMORY, err);
    if (memory_fd < 0 || fdatasync(memory_fd) < 0) {
        cannot_write("the guest's memory", err);
        return blame_state_directory(err);
    }
    posix_fadvise(memory_fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

int snapshot_keep_for_restore(struct error *err)
{
    if (prepare_sleep(NULL, err) < 0)
        return -1;

    AUTO_CLOSE int fd = open_directory(AT_FDCWD, ASLEEP_DIRECTORY);
    return take_from_monitor(fd, err);
}

static void clean_up_sleep(void *context, bool succeeded)
{
    (void)context;
    remove_tree(AT_FDCWD, SAVED_DIRECTORY);
    if (!succeeded)
        remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
}

enum step_result sleep_job_start(struct job *job, struct error *err)
{
    return job_start(job, &(struct job_task){NULL, write_sleep, prepare_sleep, clean_up_sleep},
                     err);
}
