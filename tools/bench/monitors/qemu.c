/*
 * QEMU at its best: its smallest machine, no default device, and no sandbox. A
 * clone maps the saved guest's memory file privately, and only the devices' state is migrated.
 */
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/monitors/monitor_socket.h"

#include <inttypes.h>
#include <string.h>

#define QMP_OPENING                                                                                \
    "{'execute':'qmp_capabilities'}"                                                               \
    "{'execute':'migrate-set-capabilities','arguments':{'capabilities':["                          \
    "{'capability':'x-ignore-shared','state':true},{'capability':'events','state':true}]}}"

static void add_memory(struct launch *launch)
{
    uint64_t size_mib = launch->subject->memory_bytes / MIB;
    struct shell_words *command = &launch->command;

    command_add_flag(command, "-m", "%" PRIu64, size_mib);
    if (launch->purpose != PURPOSE_BOOT)
        command_add_flag(command, "-M memory-backend=ram -object",
                         "memory-backend-file,id=ram,size=%" PRIu64 "M,mem-path=%s,share=%s",
                         size_mib, LAUNCH_MEMORY, launch->purpose == PURPOSE_SAVE ? "on" : "off");
    else if (launch->subject->plan->huge_pages)
        command_add_flag(command, "-M memory-backend=ram -object",
                         "memory-backend-memfd,id=ram,size=%" PRIu64 "M,hugetlb=on,hugetlbsize=2M",
                         size_mib);
}

static void add_devices(struct launch *launch)
{
    const struct plan *plan = launch->subject->plan;
    struct shell_words *command = &launch->command;

    command_add_words(command, "-global virtio-mmio.force-legacy=false -chardev stdio,id=console");
    command_add_words(
        command,
        launch->subject->tuning->qemu_uart
            ? "-serial chardev:console"
            : "-device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console");
    if (plan->disk)
        command_add_words(command, "-device virtio-blk-device,drive=disk -blockdev "
                                   "file,node-name=disk,read-only=on,filename=" LAUNCH_DISK);
    if (plan->tap)
        command_add_flag(command, "-device virtio-net-device,netdev=net -netdev",
                         "tap,id=net,script=no,downscript=no,ifname=%s", plan->tap);
    /* Its vsock is the host kernel's, where each guest needs a number of its own. */
    if (plan->vsock)
        command_add_flag(command, "-device", "vhost-vsock-device,guest-cid=%u",
                         (unsigned)getpid() * PLAN_PARALLEL_MAX + launch->slot);
}

static int prepare(struct launch *launch, struct error *err)
{
    const struct bench_case *subject = launch->subject;
    struct shell_words *command = &launch->command;
    const char *program = subject->monitor->path, *slash = strrchr(program, '/');
    char cmdline[CMDLINE_BYTES];

    command_add_flag(command, "-M", "%s", subject->tuning->qemu_machine);
    /* A QEMU that was unpacked, not installed, may not look beside itself for its firmware. */
    if (slash)
        command_add_flag(command, "-L", "%.*s/../share/qemu", (int)(slash - program), program);
    if (architecture.qemu_firmware)
        command_add_flag(command, "-bios", "%s", architecture.qemu_firmware);
    command_add_words(command, "-accel kvm -cpu host -nodefaults -no-user-config -display none");
    command_add_flag(command, "-no-reboot -smp", "%" PRIu64, subject->cpus);
    add_memory(launch);
    add_devices(launch);
    if (launch->purpose != PURPOSE_BOOT)
        command_add_words(command, "-qmp unix:" LAUNCH_API ",server=on,wait=off");

    if (launch->purpose == PURPOSE_RESTORE) {
        command_add_words(command, "-incoming defer");
        return api_watch(launch, err);
    }
    peer_cmdline(launch, subject->tuning->cmdline, cmdline);
    command_add_flag(command, "-kernel", "%s", subject->kernel->path);
    command_add_flag(command, "-initrd", "%s", subject->plan->initrd);
    command_add_flag(command, "-append", "%s", cmdline);
    return 0;
}

static int save(struct launch *launch, struct error *err)
{
    if (api_send(launch,
                 QMP_OPENING "{'execute':'migrate','arguments':{'uri':'file:" LAUNCH_STATE "'}}",
                 err) < 0)
        return -1;
    if (api_expect(launch, "\"completed\"", "\"error\"", err) < 0)
        return error_prefix(err, "saving a guest takes QEMU 8.2 or later");
    return 0;
}

static int load(struct launch *launch, struct error *err)
{
    return api_send(launch,
                    QMP_OPENING
                    "{'execute':'migrate-incoming','arguments':{'uri':'file:" LAUNCH_STATE "'}}",
                    err);
}

const struct monitor_driver qemu_driver = {
    .name = "qemu",
    .title = "QEMU",
    .programs = architecture.qemu_programs,
    .tunings = architecture.qemu_tunings,
    .prepare = prepare,
    .save = save,
    .load = load,
};
