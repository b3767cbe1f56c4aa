/*
 * Firecracker at its best: from a configuration file, with no API thread, no log and no jailer, but
 * under its own seccomp filters. It restores only through its API.
 */
#include "host/common/own_paths.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/monitors/monitor_socket.h"

#include <jansson.h>

static json_t *configuration(const struct launch *launch, const char *kernel, const char *initrd)
{
    const struct bench_case *subject = launch->subject;
    const struct plan *plan = subject->plan;
    char cmdline[CMDLINE_BYTES];

    peer_cmdline(launch, subject->tuning->cmdline, cmdline);
    json_t *config = json_pack("{s{ss ss* ss} s{sI sI ss} s[]}", "boot-source", "kernel_image_path",
                               kernel, "initrd_path", initrd[0] ? initrd : NULL, "boot_args",
                               cmdline, "machine-config", "vcpu_count", (json_int_t)subject->cpus,
                               "mem_size_mib", (json_int_t)(subject->memory_bytes / MIB),
                               "huge_pages", plan->huge_pages ? "2M" : "None", "drives");
    if (plan->disk)
        json_object_set_new(config, "drives",
                            json_pack("[{ss ss sb sb}]", "drive_id", "disk0", "path_on_host",
                                      LAUNCH_DISK, "is_root_device", false, "is_read_only", true));
    if (plan->tap)
        json_object_set_new(config, "network-interfaces",
                            json_pack("[{ss ss}]", "iface_id", "net0", "host_dev_name", plan->tap));
    if (plan->vsock)
        json_object_set_new(config, "vsock",
                            json_pack("{si ss}", "guest_cid", 3, "uds_path", LAUNCH_VSOCK));
    return config;
}

int firecracker_prepare(struct launch *launch, const char *kernel, const char *initrd,
                        struct error *err)
{
    char path[PATH_MAX];

    command_add_words(&launch->command, "--level error");
    command_add_words(&launch->command,
                      launch->purpose == PURPOSE_BOOT ? "--no-api" : "--api-sock " LAUNCH_API);
    if (launch->purpose == PURPOSE_RESTORE)
        return api_watch(launch, err);

    command_add_words(&launch->command, "--config-file " LAUNCH_CONFIG);
    json_auto_t *config = configuration(launch, kernel, initrd);
    if (!config)
        return error_config(err, "its paths and kernel arguments must be UTF-8");
    if (path_format(path, err, "%s/" LAUNCH_CONFIG, launch->directory) < 0)
        return -1;
    return json_dump_file(config, path, 0) < 0 ? error_host(err, "cannot write %s: %m", path) : 0;
}

static int prepare(struct launch *launch, struct error *err)
{
    return firecracker_prepare(launch, launch->subject->kernel->path, launch->subject->plan->initrd,
                               err);
}

int firecracker_load(struct launch *launch, struct error *err)
{
    return api_send_request(launch, "PUT /snapshot/load",
                            "{\"snapshot_path\":\"" LAUNCH_STATE "\",\"resume_vm\":true,"
                            "\"mem_backend\":{\"backend_type\":\"File\","
                            "\"backend_path\":\"" LAUNCH_MEMORY "\"}}",
                            err);
}

const struct monitor_driver firecracker_driver = {
    .name = "firecracker",
    .title = "Firecracker",
    .programs = (const char *const[]){"firecracker", NULL},
    .tunings = architecture.firecracker_tunings,
    .prepare = prepare,
    .save = api_save,
    .load = firecracker_load,
};
