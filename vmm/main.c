/* thimble-vmm: one process for one guest. start.c has the guest's start-up. */
#include "base/sparse.h"
#include "vmm/monitor.h"

#include <stdio.h>

/* Returns 1 if there is nothing to run. */
static int open_monitor(struct monitor *monitor, int argc, char **argv, struct error *err)
{
    struct config *config = monitor->config;
    int answered = config_from_arguments(config, argc, argv, err);

    if (answered != 0)
        return answered;
    if (control_open(monitor, err) < 0 || confine_join(&config->jail, err) < 0)
        return -1;
    monitor->telemetry = telemetry_open(config, err);
    if (!monitor->telemetry)
        return -1;
    if (config->api_socket) {
        operations_init(monitor);
        monitor->api = api_open(config, monitor->telemetry, &monitor->operations, err);
        if (!monitor->api)
            return -1;
    }
    if (control_watch_clients(monitor, err) < 0)
        return -1;
    return config->start_now ? monitor_start(monitor, err) : 0;
}

int main(int argc, char **argv)
{
    struct monitor monitor = {.launched_ns = monotonic_ns()};
    struct error err;

    monitor.config = sparse_alloc(sizeof(*monitor.config));
    if (!monitor.config) {
        log_error("out of memory");
        return EXIT_HOST_ERROR;
    }
    streams_open(&monitor.streams);
    int result = open_monitor(&monitor, argc, argv, &err);
    if (result > 0) {
        streams_restore(&monitor.streams);
        return fflush(stdout) == 0 ? 0 : EXIT_HOST_ERROR;
    }
    if (result < 0)
        control_fail(&monitor, &err);
    control_loop(&monitor);
}
