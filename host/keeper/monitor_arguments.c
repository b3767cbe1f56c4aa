#include "host/keeper/monitor_arguments.h"

#include "base/default_kernel.h"
#include "host/image/image.h"
#include "host/keeper/guest_files.h"

#include <inttypes.h>

#define TRACING_MONITOR_PATH "bin/thimble-vmm-trace"

int monitor_boot_paths(const struct guest_plan *plan, struct boot_paths *paths, struct error *err)
{
    const char *kernel = plan->settings.kernel;

    if (installed_path(MONITOR_PATH, paths->monitor, err) < 0 ||
        (kernel ? path_format(paths->kernel, err, "%s", kernel)
                : default_kernel_find(paths->monitor, paths->kernel, err)) < 0)
        return -1;
    return installed_path(IMAGE_INITRD_PATH, paths->initrd, err);
}

/*
 * The disk's fstab would mount partitions, which are read-only here and the root's already in use.
 * And thimble-init has set the network up, so the distribution need neither do nor await that.
 */
static void add_cmdline(const struct guest_plan *plan, struct arguments *arguments)
{
    const struct settings *settings = &plan->settings;

    if (!settings->cloud_init && !disks_root_has_partitions(&plan->disks)) {
        arguments_add_flag(arguments, "--cmdline", settings->cmdline);
        return;
    }
    arguments_add_flag(arguments, "--cmdline",
                       "fstab=no network-config=disabled "
                       "systemd.mask=systemd-networkd-wait-online.service");
    if (settings->cmdline)
        arguments_extend(arguments, " %s", settings->cmdline);
}

/* The program, and what it starts from. */
static int add_source(const struct guest_plan *plan, struct monitor_source source,
                      struct arguments *arguments, struct error *err)
{
    bool boots = !source.restore && source.template_fd < 0;
    int after_disks = MONITOR_FD_DISKS + (int)plan->disks.count;
    struct boot_paths paths;

    if ((boots ? monitor_boot_paths(plan, &paths, err)
               : installed_path(MONITOR_PATH, paths.monitor, err)) < 0)
        return -1;
    if (plan->settings.trace && installed_path(TRACING_MONITOR_PATH, paths.monitor, err) < 0)
        return -1;
    arguments_add(arguments, "%s", paths.monitor);
    arguments_add_flag(arguments, source.stays_paused ? "--load" : "--restore", source.restore);
    if (boots) {
        arguments_add_flag(arguments, "--kernel", paths.kernel);
        arguments_add_flag(arguments, "--initrd",
                           plan->settings.initrd ? "../" JOINED_INITRD : paths.initrd);
        add_cmdline(plan, arguments);
    }
    if (source.template_fd >= 0)
        arguments_add_flag(arguments, "--template", fd_path(after_disks++).text);
    if (source.prefault_fd >= 0)
        arguments_add_flag(arguments, "--prefault", fd_path(after_disks).text);
    return 0;
}

int monitor_arguments(const struct guest_plan *plan, struct monitor_source source,
                      struct arguments *arguments, struct error *err)
{
    const struct settings *settings = &plan->settings;

    if (add_source(plan, source, arguments, err) < 0)
        return -1;
    arguments_add_flag(arguments, "--id", plan->name);
    /* In a restore these hold the state to what its manifest claims. */
    arguments_add(arguments, "--cpus");
    arguments_add(arguments, "%" PRIu64, plan->cpus);
    arguments_add_flag(arguments, "--cpu", settings->cpu);
    arguments_add(arguments, "--memory");
    arguments_add(arguments, "%" PRIu64 "K", plan->memory_bytes / KIB);
    disks_add_arguments(&plan->disks, arguments);
    link_add_monitor_arguments(&plan->link, settings, arguments);
    arguments_add_flag(arguments, "--vsock", MONITOR_VSOCK_SOCKET);
    arguments_add_flag(arguments, "--events", fd_path(MONITOR_FD_EVENTS).text);
    arguments_add(arguments, "--owner-fd");
    arguments_add(arguments, "%d", MONITOR_FD_OWNER);
    arguments_add_flag(arguments, "--cgroup", settings->cgroup);
    arguments_add_flag(arguments, "--jail", settings->jail);
    arguments_add_flag(arguments, "--trace", settings->trace);
    if (settings->trace_limit_bytes)
        arguments_add(arguments, "--trace-limit=%" PRIu64 "K", settings->trace_limit_bytes / KIB);
    if (!plan->one_shot) {
        arguments_add_flag(arguments, "--api-sock", MONITOR_API_SOCKET);
        arguments_add_flag(arguments, "--allow-dir", ".");
    }
    if (settings->track_dirty_pages || source.tracks_writes)
        arguments_add(arguments, "--track-dirty-pages");
    return arguments->failed ? error_memory(err) : 0;
}
