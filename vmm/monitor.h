/* The process as the control thread sees it. Nothing here is for any other thread. */
#pragma once

#include "vmm/api/api.h"
#include "vmm/confine.h"
#include "vmm/machine.h"
#include "vmm/page_handler.h"
#include "vmm/snapshot/snapshot.h"
#include "vmm/streams.h"

/* How a migration holds the guest back, until the next resume. */
struct brake {
    bool is_on, is_resting;
    unsigned slow_percent;
};

struct monitor {
    struct config *config;
    struct streams streams;
    struct telemetry *telemetry;
    struct api *api;
    struct api_monitor operations;
    struct jail_outcome jail;
    struct machine *machine; /* NULL until a start has come as far as the jail. */
    struct snapshots *snapshots;
    struct page_handler page_handler;
    struct brake brake;
    enum guest_state state;
    uint64_t launched_ns;

    int epoll_fd, signal_fd, control_fd, owner_fd;
    bool api_ready;

    /* Monotonic times, or NEVER_NS. */
    uint64_t timeout_ns, power_button_ns, probe_warning_ns, metrics_ns, brake_ns;
    bool probed;
    uint64_t fault_window_end_ns;
    unsigned faults_in_window;

    /* Once set, the monitor ends as soon as it can. `failure` goes with the error endings. */
    enum ending ending;
    struct error failure;
};

/* start.c */

/* Boots or restores. If it fails without setting monitor->ending, it may be tried again. */
int monitor_start(struct monitor *monitor, struct error *err);

/* control.c */

int control_open(struct monitor *monitor, struct error *err);
/* Adds the owner's descriptor and the API, if there are any. */
int control_watch_clients(struct monitor *monitor, struct error *err);
_Noreturn void control_loop(struct monitor *monitor);

void control_resume(struct monitor *monitor);
/* These wait, and do not return if the monitor ends meanwhile. */
void control_pause(struct monitor *monitor, enum virtio_run_state device_state);
void control_wait_for_devices(struct monitor *monitor);

void control_follow_terminal(struct monitor *monitor);
/* Makes the monitor end with this error. */
void control_fail(struct monitor *monitor, const struct error *err);
/* Stops the guest, flushes its devices, cleans up, reports monitor->ending and exits. */
_Noreturn void control_finish(struct monitor *monitor);

/* live_memory.c */

int live_memory_serve(struct monitor *monitor, const struct memory_request *request,
                      struct error *err);
/* Makes slowed vCPUs rest or run, and sets monitor->brake_ns for the next turn. */
void live_memory_brake(struct monitor *monitor);

/* operations.c */

/* Fills monitor->operations. */
void operations_init(struct monitor *monitor);

/* report.c */

/* Logs the faults, refusals and disk errors that devices have noted, and the first probe. */
void report_device_news(struct monitor *monitor);
void report_nothing_probed(enum log_level level);
void report_metrics(const struct monitor *monitor);
/* The same now, and sets monitor->metrics_ns for the next time. */
void report_metrics_regularly(struct monitor *monitor);
int report_exit_code(enum ending ending);
/* Says why the monitor ends, and returns its exit code. */
int report_ending(const struct monitor *monitor);
