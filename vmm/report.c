/* Turns what the guest and the threads did into log lines, events, metrics and the exit code. */
#include "vmm/monitor.h"

#include <stdio.h>
#include <string.h>

/* A guest can break and reset a device for ever. The metrics count every fault. */
#define FAULT_WINDOW_NS   (60 * NS_PER_S)
#define FAULTS_PER_WINDOW 16

#define METRICS_PERIOD_NS (60 * NS_PER_S)

#define NOTHING_PROBED                                                                             \
    "no device was probed: the kernel lacks the virtio-mmio driver, or it died early; "            \
    "--early-console shows its first messages"

static const struct ending_report {
    const char *reason;
    int exit_code;
    const char *message; /* NULL if there is none, or if it is monitor->failure. */
} endings[] = {
    [ENDING_POWER_OFF] = {"poweroff", 0},
    [ENDING_REBOOT] = {"reboot", 0},
    [ENDING_STOPPED] = {"stopped", 0},
    [ENDING_PANIC] = {"panic", EXIT_GUEST_FAILED, "the guest's kernel panicked"},
    [ENDING_CRASH] = {"crash", EXIT_GUEST_FAILED, "the guest crashed"},
    [ENDING_TIMEOUT] = {"timeout", EXIT_TIMEOUT, "the timeout passed; the guest was stopped"},
    [ENDING_SECCOMP] = {"seccomp", EXIT_SECCOMP},
    [ENDING_HOST_ERROR] = {"error", EXIT_HOST_ERROR},
    [ENDING_BAD_CONFIG] = {"error", EXIT_BAD_CONFIG},
    [ENDING_BAD_ARGUMENTS] = {"error", EXIT_BAD_ARGUMENTS},
};

static const char *const exit_names[VCPU_EXITS] = {
    [VCPU_EXIT_MMIO] = "mmio",
    [VCPU_EXIT_PORT] = "port_io",
    [VCPU_EXIT_SIGNAL] = "signal",
    [VCPU_EXIT_OTHER] = "other",
};

struct gathered {
    struct metrics metrics;
    struct named_count exits[VCPU_EXITS];
    struct device_metrics devices[CONFIG_DEVICES_MAX];
};

static void report_fault(struct monitor *monitor, const struct machine_device *device,
                         const char *reason)
{
    uint64_t now_ns = monotonic_ns();

    if (now_ns >= monitor->fault_window_end_ns) {
        monitor->fault_window_end_ns = now_ns + FAULT_WINDOW_NS;
        monitor->faults_in_window = 0;
    }
    if (monitor->faults_in_window == FAULTS_PER_WINDOW)
        return;
    monitor->faults_in_window++;
    log_warning("device %s is stopped until the guest resets it: %s", device->id, reason);
    telemetry_fault(monitor->telemetry, device->id, reason);
}

static void report_refusals(struct monitor *monitor, const struct machine_device *device)
{
    struct egress_refusal refusal;

    while (net_take_refusal(device->virtio, &refusal)) {
        log_warning("%s refused a frame for %s, protocol %u, port %u: %s", device->id,
                    refusal.destination[0] ? refusal.destination : "no known address",
                    refusal.protocol, refusal.port, refusal.reason);
        telemetry_refusal(monitor->telemetry, device->id, &refusal);
    }
}

/* Takes no lock, so it is safe after a thread has died. */
static void report_disk_errors(const struct monitor *monitor)
{
    for (unsigned i = 0; i < monitor->config->drive_count; i++) {
        int error = block_take_write_error(monitor->machine->devices[i].virtio);

        if (error == 0)
            continue;
        log_error("cannot write disk %s: %s; the guest may have lost data that it had not synced; "
                  "check the storage under the disk",
                  monitor->config->drives[i].block.path, strerror(error));
        telemetry_disk_error(monitor->telemetry, i, error);
    }
}

void report_device_news(struct monitor *monitor)
{
    report_disk_errors(monitor);
    for_each_device (device, monitor->machine) {
        const char *fault = virtio_device_take_fault(device->virtio);

        if (!monitor->probed && virtio_device_probed(device->virtio)) {
            monitor->probed = true;
            monitor->probe_warning_ns = NEVER_NS;
            telemetry_phase(monitor->telemetry, "probed", monotonic_ns());
        }
        if (fault)
            report_fault(monitor, device, fault);
        if (virtio_device_role(device->virtio) == VIRTIO_ROLE_NET)
            report_refusals(monitor, device);
    }
}

void report_nothing_probed(enum log_level level)
{
    log_line(level, NOTHING_PROBED);
}

static const struct metrics *gather(struct machine *machine, struct gathered *gathered)
{
    size_t device_count = 0;

    for (enum vcpu_exit kind = 0; kind < VCPU_EXITS; kind++) {
        gathered->exits[kind] = (struct named_count){exit_names[kind]};
        for_each_vcpu (vcpu, machine)
            gathered->exits[kind].count += vcpu->exits[kind];
    }
    for_each_device (device, machine)
        gathered->devices[device_count++] = (struct device_metrics){
            device->kind, device->id, virtio_device_counters(device->virtio)};
    gathered->metrics =
        (struct metrics){gathered->exits, VCPU_EXITS, gathered->devices, device_count};
    return &gathered->metrics;
}

void report_metrics(const struct monitor *monitor)
{
    struct gathered gathered;

    telemetry_metrics(monitor->telemetry, gather(monitor->machine, &gathered));
}

void report_metrics_regularly(struct monitor *monitor)
{
    report_metrics(monitor);
    monitor->metrics_ns = monotonic_ns() + METRICS_PERIOD_NS;
}

int report_exit_code(enum ending ending)
{
    return endings[ending].exit_code;
}

/* Logs the report of the first vCPU that has one, and returns its first line. */
static const char *log_crash(struct machine *machine)
{
    for_each_vcpu (vcpu, machine) {
        if (!vcpu_settled(vcpu) || !vcpu->report[0])
            continue;
        for (char *rest = vcpu->report, *line; (line = strsep(&rest, "\n")) && line[0];)
            log_error("%s", line);
        return vcpu->report;
    }
    return NULL;
}

int report_ending(const struct monitor *monitor)
{
    bool started = monitor->state != GUEST_NOT_STARTED;
    enum ending ending = monitor->ending;
    const char *detail =
        started && ending == monitor->machine->ending ? log_crash(monitor->machine) : NULL;
    struct gathered gathered;

    if (started)
        report_disk_errors(monitor);
    if (!detail) {
        detail = monitor->failure.message[0] ? monitor->failure.message : endings[ending].message;
        if (detail)
            log_error("%s", detail);
    }
    if (started && !monitor->probed && ending != ENDING_STOPPED && ending != ENDING_HOST_ERROR &&
        !monitor->failure.message[0]) {
        report_nothing_probed(LOG_ERROR);
        /* Such a guest cannot have done what it was started for. */
        if (endings[ending].exit_code == 0) {
            ending = ENDING_CRASH;
            detail = NOTHING_PROBED;
        }
    }
    if (monitor->telemetry)
        telemetry_exit(monitor->telemetry, endings[ending].reason, endings[ending].exit_code,
                       detail, started ? gather(monitor->machine, &gathered) : NULL);
    return endings[ending].exit_code;
}
