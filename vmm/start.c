/*
 * The guest's start-up. Its order is fixed: a user namespace needs a single thread, Landlock binds
 * only later threads, and every jail is in place before the guest's first instruction. Whatever has
 * a path is opened first, so that the process's jail can come before the loaders.
 */
#include "jail/jail_thread.h"
#include "vmm/arch/arch.h"
#include "vmm/kvm.h"
#include "vmm/monitor.h"
#include "vmm/snapshot/prefault_pages.h"
#include "vmm/threads.h"
#include "vmm/vmm_jail.h"

/* A kernel that has touched no device by now most likely never will. */
#define PROBE_WARNING_NS (10 * NS_PER_S)

enum phase {
    PHASE_LAUNCHED,
    PHASE_CONFIGURED,
    PHASE_DEVICES,
    PHASE_LOADED,
    PHASE_KVM,
    PHASE_JAILED,
    PHASE_RUNNING,
    PHASES
};

static const char *const phase_names[PHASES] = {"launched", "configured", "devices", "loaded",
                                                "kvm",      "jailed",     "running"};

struct start {
    struct monitor *monitor;
    struct saved_guest saved; /* Empty for a boot. */
    bool restoring;
    bool has_handler; /* One has been given the guest's memory, so there is no second try. */
    struct kernel_source kernel;
    int prefault_fd;
    struct console_stdio stdio;
    struct machine *machine;
    uint64_t phase_ends_ns[PHASES];
};

static void end_phase(struct start *start, enum phase phase)
{
    start->phase_ends_ns[phase] = monotonic_ns();
}

static int open_guest_files(struct start *start, struct error *err)
{
    const char *prefault_path = start->monitor->config->prefault_path;

    if (!start->restoring)
        return machine_open_kernel(start->machine, &start->kernel, err);
    if (prefault_path && (start->prefault_fd = snapshot_open_prefault(prefault_path, err)) < 0)
        return -1;
    return 0;
}

static int restore_guest(struct start *start, struct error *err)
{
    struct prefault_list list;

    list.count = 0;
    if ((start->prefault_fd >= 0 &&
         snapshot_prefault_early(start->machine, start->prefault_fd, &list, err) < 0) ||
        snapshot_restore(&start->saved, start->machine, err) < 0)
        return -1;
    snapshot_prefault(start->machine, &list);
    return 0;
}

/*
 * Not a start that the API asks for, which may fail and be tried again with other paths. But a page
 * fault handler is watched by a thread, and threads must follow the process's jail.
 */
static bool confines_before_loading(const struct start *start)
{
    return start->monitor->config->start_now || start->has_handler;
}

static int confine_early(struct start *start, struct error *err)
{
    struct monitor *monitor = start->monitor;
    const struct restore_config *restore = &monitor->config->restore;
    struct page_handler *handler = &monitor->page_handler;

    if (restore->has_handler &&
        page_handler_connect(handler, &start->machine->memory, restore->memory_path, err) < 0)
        return -1;
    start->has_handler = restore->has_handler;
    if (confines_before_loading(start) && confine_process(&monitor->jail, monitor->config, err) < 0)
        return -1;
    return start->has_handler ? page_handler_watch(handler, monitor->control_fd, err) : 0;
}

/* What is wrong with the user's files shows before what is wrong with KVM. */
static int build_machine(struct start *start, struct error *err)
{
    struct monitor *monitor = start->monitor;
    struct config *config = monitor->config;

    if ((start->restoring && snapshot_open(&start->saved, config, err) < 0) ||
        config_finish(config, err) < 0)
        return -1;
    end_phase(start, PHASE_CONFIGURED);

    if (config->console.backend == CONSOLE_STDIO &&
        streams_for_console(&monitor->streams, &start->stdio, err) < 0)
        return -1;
    struct machine *machine = start->machine = machine_create(
        config, take_fd(&start->saved.memory_fd), &start->stdio, monitor->control_fd, err);
    if (!machine || open_guest_files(start, err) < 0)
        return -1;
    struct error kvm_failure;
    bool has_kvm = kvm_open(machine, &kvm_failure) == 0;
    if (confine_early(start, err) < 0)
        return -1;
    end_phase(start, PHASE_DEVICES);

    if (!start->restoring && machine_load_kernel(machine, &start->kernel, err) < 0)
        return -1;
    end_phase(start, PHASE_LOADED);

    if (!has_kvm) {
        *err = kvm_failure;
        return -1;
    }
    if (kvm_create_vm(machine, err) < 0 ||
        (start->restoring ? restore_guest(start, err) : arch_prepare_boot(machine, err)) < 0 ||
        kvm_connect_devices(machine, err) < 0)
        return -1;
    end_phase(start, PHASE_KVM);

    if (!config->api_socket)
        return 0;
    monitor->snapshots = snapshots_create(machine, start->restoring ? &start->saved : NULL, err);
    return monitor->snapshots ? 0 : -1;
}

static int enter_jails(struct start *start, struct error *err)
{
    struct monitor *monitor = start->monitor;

    if (!confines_before_loading(start) &&
        confine_process(&monitor->jail, monitor->config, err) < 0)
        return -1;
    confine_warn(&monitor->jail);
    streams_hand_over(&monitor->streams, &start->stdio);
    if (threads_start(start->machine, err) < 0 ||
        jail_install_filter(&vmm_jail, JAIL_CONTROL, monitor->config->api_socket != NULL, err) < 0)
        return -1;
    end_phase(start, PHASE_JAILED);
    return 0;
}

static void run_guest(struct start *start)
{
    struct monitor *monitor = start->monitor;
    const struct config *config = monitor->config;
    uint64_t now_ns = monotonic_ns();

    if (config->timeout_ms)
        monitor->timeout_ns = now_ns + config->timeout_ms * NS_PER_MS;
    monitor->probed = start->restoring || start->machine->layout.device_count == 0;
    if (!monitor->probed)
        monitor->probe_warning_ns = now_ns + PROBE_WARNING_NS;
    control_follow_terminal(monitor);

    monitor->state = GUEST_PAUSED;
    end_phase(start, PHASE_RUNNING);
    if (!start->restoring || config->restore.resume)
        control_resume(monitor);

    telemetry_start(monitor->telemetry, config, monitor->jail.layers, JAIL_LAYERS);
    for (enum phase phase = 0; phase < PHASES; phase++)
        telemetry_phase(monitor->telemetry, phase_names[phase], start->phase_ends_ns[phase]);
    /* Firecracker's clients wait for lines that they have not asked for. */
    if (config->as_firecracker && config->metrics.path[0])
        report_metrics_regularly(monitor);
}

int monitor_start(struct monitor *monitor, struct error *err)
{
    struct start start = {
        .monitor = monitor,
        .saved = {.memory_fd = -1},
        .restoring = monitor->config->restore.state_path[0] != '\0',
        .kernel.request = {.kernel_fd = -1, .initrd_fd = -1},
        .prefault_fd = -1,
        .stdio = {-1, -1},
        .phase_ends_ns = {[PHASE_LAUNCHED] = monitor->launched_ns},
    };

    int result = build_machine(&start, err);
    snapshot_close(&start.saved);
    boot_close_files(&start.kernel.request);
    close_fd(&start.prefault_fd);
    close_fd(&start.stdio.input_fd);
    close_fd(&start.stdio.output_fd);
    if (result < 0) {
        if (start.machine)
            machine_destroy(start.machine);
        if (start.has_handler)
            control_fail(monitor, err);
        return -1;
    }

    monitor->machine = start.machine;
    if (enter_jails(&start, err) < 0) {
        control_fail(monitor, err);
        return -1;
    }
    run_guest(&start);
    return 0;
}
