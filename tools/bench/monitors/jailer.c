/*
 * Firecracker under its own jailer, at the jailer's quickest: with no cgroup, no network or PID
 * namespace and no daemon. The jail's root is the launch's directory. In a root, ".." is the root
 * itself, so links there stand in for the files of the case's directory.
 */
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/monitors/monitor_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define JAIL_BASE "jails"
#define JAIL_ID   "bench"
#define JAIL_USER "65534"
/* Firecracker reads its files as JAIL_USER. The benchmark's directory keeps others out. */
#define READABLE 0644

#define COPIED_KERNEL LAUNCH_SAVED "/kernel"
#define COPIED_INITRD LAUNCH_SAVED "/initrd"

static const char *last_part(const char *path)
{
    return strrchr(path, '/') + 1;
}

int jailer_find_firecracker(const struct plan *plan, struct bench_monitor *jailer,
                            struct error *err)
{
    char path[PATH_MAX] = "";

    for (size_t i = 0; i < plan->monitor_count && !path[0]; i++) {
        if (plan->monitors[i].driver == &firecracker_driver && plan->monitors[i].path[0] == '/')
            memcpy(path, plan->monitors[i].path, sizeof(path));
    }
    if (!path[0] && jailer->path[0] == '/' &&
        path_format(path, err, "%.*sfirecracker", (int)(last_part(jailer->path) - jailer->path),
                    jailer->path) < 0)
        return -1;
    if (!realpath(path, jailer->jailed_path))
        return error_config(err,
                            "the jailer needs Firecracker's path; add --peer firecracker=PATH, "
                            "or write jailer=PATH for a jailer that has `firecracker` beside it");
    if (geteuid() != 0)
        return error_config(err, "Firecracker's jailer runs only as root; use sudo");
    return 0;
}

/* `name` is in the case's directory, as the launch's directory reaches it. */
static int link_into_root(const struct launch *launch, const char *name, struct error *err)
{
    int root_fd = launch->directory_fd;

    if (fchmodat(root_fd, name, READABLE, 0) < 0 ||
        linkat(root_fd, name, root_fd, last_part(name), 0) < 0)
        return error_host(err, "cannot put the %s into the jail: %m", last_part(name));
    return 0;
}

/* A link cannot cross file systems. So a case's first launch, which runs alone, makes a copy. */
static int bring_file(const struct launch *launch, const char *path, const char *name,
                      struct error *err)
{
    if (faccessat(launch->directory_fd, name, F_OK, 0) < 0) {
        AUTO_CLOSE int from_fd = open(path, O_RDONLY | O_CLOEXEC);
        AUTO_CLOSE int to_fd = from_fd < 0 ? -1 : create_empty(launch->directory_fd, name);

        if (to_fd < 0 || clone_file(from_fd, to_fd) < 0)
            return error_host(err, "cannot copy %s for the jail: %m", path);
    }
    return link_into_root(launch, name, err);
}

static int furnish_root(const struct launch *launch, struct error *err)
{
    const struct plan *plan = launch->subject->plan;

    if (plan->disk && link_into_root(launch, LAUNCH_DISK, err) < 0)
        return -1;
    if (launch->purpose == PURPOSE_RESTORE)
        return link_into_root(launch, LAUNCH_STATE, err) < 0
                   ? -1
                   : link_into_root(launch, LAUNCH_MEMORY, err);
    if (plan->initrd[0] && bring_file(launch, plan->initrd, COPIED_INITRD, err) < 0)
        return -1;
    if (fchmodat(launch->directory_fd, LAUNCH_CONFIG, READABLE, 0) < 0)
        return error_host(err, "cannot let the jail read " LAUNCH_CONFIG ": %m");
    return bring_file(launch, launch->subject->kernel->path, COPIED_KERNEL, err);
}

/* The jailer takes BASE/PROGRAM/ID/root for its root. */
static int point_to_root(const struct launch *launch, struct error *err)
{
    const char *program = last_part(launch->subject->monitor->jailed_path);
    const char *const parts[] = {JAIL_BASE, program, JAIL_ID};
    AUTO_CLOSE int fd = open_directory(launch->directory_fd, ".");

    for (size_t i = 0; i < ARRAY_SIZE(parts) && fd >= 0; i++) {
        AUTO_CLOSE int parent_fd = take_fd(&fd);

        if (mkdirat(parent_fd, parts[i], 0700) == 0)
            fd = open_directory(parent_fd, parts[i]);
    }
    if (fd < 0 || symlinkat(launch->directory, fd, "root") < 0)
        return error_host(err, "cannot make the jail in %s: %m", launch->directory);
    return 0;
}

static int prepare(struct launch *launch, struct error *err)
{
    const char *initrd = launch->subject->plan->initrd[0] ? last_part(COPIED_INITRD) : "";
    struct shell_words *command = &launch->command;

    command_add_flag(command, "--exec-file", "%s", launch->subject->monitor->jailed_path);
    command_add_words(command, "--id " JAIL_ID " --uid " JAIL_USER " --gid " JAIL_USER
                               " --chroot-base-dir " JAIL_BASE " --");
    if (point_to_root(launch, err) < 0 ||
        firecracker_prepare(launch, last_part(COPIED_KERNEL), initrd, err) < 0)
        return -1;
    return furnish_root(launch, err);
}

static int save(struct launch *launch, struct error *err)
{
    int root_fd = launch->directory_fd;

    if (api_save(launch, err) < 0)
        return -1;
    if (renameat(root_fd, last_part(LAUNCH_STATE), root_fd, LAUNCH_STATE) < 0 ||
        renameat(root_fd, last_part(LAUNCH_MEMORY), root_fd, LAUNCH_MEMORY) < 0)
        return error_host(err, "cannot take the snapshot out of the jail: %m");
    return 0;
}

const struct monitor_driver jailer_driver = {
    .name = "jailer",
    .title = "Jailed Firecracker",
    .programs = (const char *const[]){"jailer", NULL},
    .tunings = architecture.firecracker_tunings,
    .prepare = prepare,
    .save = save,
    .load = firecracker_load,
};
