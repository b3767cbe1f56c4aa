/* What the API may ask of the monitor. */
#include "vmm/arch/arch.h"
#include "vmm/monitor.h"

#define POWER_BUTTON_WAIT_NS (10 * NS_PER_S)

static enum guest_state state(void *context)
{
    return ((struct monitor *)context)->state;
}

static int start(void *context, struct error *err)
{
    return monitor_start(context, err);
}

static int set_paused(void *context, bool paused, struct error *err)
{
    struct monitor *monitor = context;

    (void)err;
    if (!paused && monitor->state == GUEST_RUNNING && monitor->brake.is_on)
        control_resume(monitor);
    if (paused == (monitor->state == GUEST_PAUSED))
        return 0;
    if (paused)
        control_pause(monitor, VIRTIO_PAUSED);
    else
        control_resume(monitor);
    telemetry_note(monitor->telemetry, paused ? "paused" : "resumed");
    return 0;
}

static void press_power_button(void *context)
{
    struct monitor *monitor = context;
    struct machine *machine = monitor->machine;
    uint64_t wait_ns = machine->entry.has_power_button ? POWER_BUTTON_WAIT_NS : 0;

    if (machine->entry.has_power_button)
        arch_raise_interrupt(machine, machine->layout.power_button_pin);
    monitor->power_button_ns = min_u64(monitor->power_button_ns, monotonic_ns() + wait_ns);
}

static void flush_metrics(void *context)
{
    report_metrics(context);
}

static int check_path(const struct monitor *monitor, const char *path, struct error *err)
{
    return path ? confine_check_path(&monitor->jail, &monitor->config->jail, path, err) : 0;
}

static int swap_drive(void *context, unsigned index, const struct block_config *to,
                      struct error *err)
{
    struct monitor *monitor = context;
    struct virtio_device *disk = monitor->machine->devices[index].virtio;

    if (check_path(monitor, to->path, err) < 0 || block_swap(disk, to, err) < 0)
        return -1;
    control_wait_for_devices(monitor);
    errno = block_swap_error(disk);
    return errno ? error_host(err, "cannot swap in %s: %m; the old disk stays", to->path) : 0;
}

static void apply_limits(void *context)
{
    const struct monitor *monitor = context;
    const struct config *config = monitor->config;
    const struct machine_device *device = monitor->machine->devices;

    for (unsigned i = 0; i < config->drive_count; i++, device++)
        block_set_limit(device->virtio, &config->drives[i].block.limit);
    for (unsigned i = 0; i < config->interface_count; i++, device++)
        net_set_limits(device->virtio, &config->interfaces[i].net.rx_limit,
                       &config->interfaces[i].net.tx_limit);
}

static int create_snapshot(void *context, const struct snapshot_request *request, struct error *err)
{
    struct monitor *monitor = context;

    if (check_path(monitor, request->directory, err) < 0 ||
        check_path(monitor, request->state_path, err) < 0 ||
        check_path(monitor, request->memory_path, err) < 0)
        return -1;
    /* The disks belong to the snapshot too. */
    if (!request->transient)
        control_pause(monitor, VIRTIO_FLUSHED);
    if ((!request->transient && machine_check_flush(monitor->machine, err) < 0) ||
        snapshots_take(monitor->snapshots, request, monitor->jail.pagemap_fd, err) < 0)
        return -1;
    telemetry_note(monitor->telemetry, "snapshot");
    return 0;
}

static int use_memory(void *context, const struct memory_request *request, struct error *err)
{
    if (request->action != MEMORY_DISCARD && check_path(context, request->path, err) < 0)
        return -1;
    return live_memory_serve(context, request, err);
}

void operations_init(struct monitor *monitor)
{
    monitor->operations = (struct api_monitor){
        .context = monitor,
        .state = state,
        .start = start,
        .set_paused = set_paused,
        .press_power_button = press_power_button,
        .flush_metrics = flush_metrics,
        .swap_drive = swap_drive,
        .apply_limits = apply_limits,
        .create_snapshot = create_snapshot,
        .use_memory = use_memory,
    };
}
