#include "host/keeper/monitor_arguments.h"

#include "base/default_kernel.h"
#include "host/image/image.h"
#include "host/keeper/guest_files.h"

#include <inttypes.h>

static int add_boot_arguments(const struct guest_plan *plan, const char *monitor,
                              struct arguments *arguments, struct error *err)
{
    const char *kernel = plan->settings.kernel;
    char path[PATH_MAX];

    if (!kernel && default_kernel_find(monitor, path, err) < 0)
        return -1;
    arguments_add_flag(arguments, "--kernel", kernel ? kernel : path);
    if (installed_path(IMAGE_INITRD_PATH, path, err) < 0)
        return -1;
    arguments_add_flag(arguments, "--initrd", path);
    arguments_add_flag(arguments, "--cmdline", plan->settings.cmdline);
    return 0;
}

int monitor_arguments(const struct guest_plan *plan, const char *restore, bool has_prefault_list,
                      struct arguments *arguments, struct error *err)
{
    const struct settings *settings = &plan->settings;
    char path[PATH_MAX];

    if (installed_path(MONITOR_PATH, path, err) < 0)
        return -1;
    arguments_add(arguments, "%s", path);
    arguments_add_flag(arguments, "--id", plan->name);
    arguments_add_flag(arguments, "--restore", restore);
    if (!restore && add_boot_arguments(plan, path, arguments, err) < 0)
        return -1;
    /* In a restore these hold the state to what its manifest claims. */
    arguments_add(arguments, "--cpus");
    arguments_add(arguments, "%" PRIu64, plan->cpus);
    arguments_add(arguments, "--memory");
    arguments_add(arguments, "%" PRIu64 "K", plan->memory_bytes / KIB);
    if (has_prefault_list)
        arguments_add_flag(arguments, "--prefault",
                           fd_path(MONITOR_FD_DISKS + (int)plan->disks.count).text);
    disks_add_arguments(&plan->disks, arguments);
    link_add_monitor_arguments(&plan->link, settings, arguments);
    arguments_add_flag(arguments, "--vsock", MONITOR_VSOCK_SOCKET);
    arguments_add_flag(arguments, "--events", fd_path(MONITOR_FD_EVENTS).text);
    arguments_add(arguments, "--owner-fd");
    arguments_add(arguments, "%d", MONITOR_FD_OWNER);
    arguments_add_flag(arguments, "--cgroup", settings->cgroup);
    arguments_add_flag(arguments, "--jail", settings->jail);
    if (!plan->one_shot) {
        arguments_add_flag(arguments, "--api-sock", MONITOR_API_SOCKET);
        arguments_add_flag(arguments, "--allow-dir", ".");
    }
    if (settings->track_dirty_pages)
        arguments_add(arguments, "--track-dirty-pages");
    return arguments->failed ? error_memory(err) : 0;
}
