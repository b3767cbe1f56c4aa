#include "vmm/telemetry/firecracker_metrics.h"

#include <stdio.h>
#include <string.h>

#define NAME_BYTES (CONFIG_ID_BYTES + 16)
/* A name with this ending holds three times in place of a count. */
#define TIMES_SUFFIX "_agg"

/*
 * Every name of Firecracker 1.16, since typed clients insist on them all. Those that the tables
 * below do not feed stay 0.
 */
static const struct group {
    const char *name, *members;
    bool per_device; /* It comes again for each device, as NAME_ID. */
} groups[] = {
    {"api_server", "process_startup_time_us process_startup_time_cpu_us"},
    {"balloon", "activate_fails deflate_count event_fails free_page_hint_count "
                "free_page_hint_fails free_page_hint_freed free_page_report_count "
                "free_page_report_fails free_page_report_freed inflate_count stats_update_fails "
                "stats_updates_count"},
    {"block",
     "activate_fails cfg_fails event_fails execute_fails flush_count invalid_reqs_count "
     "io_engine_throttled_events no_avail_buffer queue_event_count rate_limiter_event_count "
     "rate_limiter_throttled_events read_agg read_bytes read_count remaining_reqs_count "
     "update_count update_fails write_agg write_bytes write_count",
     true},
    {"deprecated_api", "deprecated_http_api_calls"},
    {"entropy", "activate_fails entropy_bytes entropy_event_count entropy_event_fails "
                "entropy_rate_limiter_throttled host_rng_fails rate_limiter_event_count"},
    {"get_api_requests",
     "hotplug_memory_count instance_info_count machine_cfg_count mmds_count vmm_version_count"},
    {"i8042",
     "error_count missed_read_count missed_write_count read_count reset_count write_count"},
    {"interrupts", "config_updates triggers"},
    {"latencies_us", "diff_create_snapshot full_create_snapshot load_snapshot pause_vm resume_vm "
                     "vmm_diff_create_snapshot vmm_full_create_snapshot vmm_load_snapshot "
                     "vmm_pause_vm vmm_resume_vm"},
    {"logger", "metrics_fails missed_log_count missed_metrics_count rate_limited_log_count"},
    {"memory_hotplug",
     "activate_fails plug_agg plug_bytes plug_count plug_fails queue_event_count "
     "queue_event_fails state_agg state_count state_fails unplug_agg unplug_all_agg "
     "unplug_all_count unplug_all_fails unplug_bytes unplug_count unplug_discard_fails "
     "unplug_fails"},
    {"mmds", "connections_created connections_destroyed rx_accepted rx_accepted_err "
             "rx_accepted_unusual rx_bad_eth rx_count rx_invalid_token rx_no_token tx_bytes "
             "tx_count tx_errors tx_frames"},
    {"net",
     "activate_fails cfg_fails event_fails mac_address_updates no_rx_avail_buffer "
     "no_tx_avail_buffer rx_bytes_count rx_count rx_event_rate_limiter_count rx_fails "
     "rx_packets_count rx_queue_event_count rx_rate_limiter_throttled rx_tap_event_count "
     "tap_read_fails tap_write_agg tap_write_fails tx_bytes_count tx_count tx_fails "
     "tx_malformed_frames tx_packets_count tx_queue_event_count tx_rate_limiter_event_count "
     "tx_rate_limiter_throttled tx_remaining_reqs_count tx_spoofed_mac_count",
     true},
    {"patch_api_requests",
     "drive_count drive_fails hotplug_memory_count hotplug_memory_fails machine_cfg_count "
     "machine_cfg_fails mmds_count mmds_fails network_count network_fails pmem_count pmem_fails"},
    {"pmem", "activate_fails cfg_fails event_fails queue_event_count rate_limiter_event_count "
             "rate_limiter_throttled_events"},
    {"put_api_requests",
     "actions_count actions_fails boot_source_count boot_source_fails cpu_cfg_count cpu_cfg_fails "
     "drive_count drive_fails hotplug_memory_count hotplug_memory_fails logger_count logger_fails "
     "machine_cfg_count machine_cfg_fails metrics_count metrics_fails mmds_count mmds_fails "
     "network_count network_fails pmem_count pmem_fails serial_count serial_fails vsock_count "
     "vsock_fails"},
    {"seccomp", "num_faults"},
    {"signals", "sigbus sighup sigill sigpipe sigsegv sigxcpu sigxfsz"},
    {"uart", "error_count flush_count missed_read_count missed_write_count "
             "rate_limiter_dropped_bytes read_count write_count"},
    {"vcpu", "exit_io_in exit_io_in_agg exit_io_out exit_io_out_agg exit_mmio_read "
             "exit_mmio_read_agg exit_mmio_write exit_mmio_write_agg failures kvmclock_ctrl_fails"},
    {"vmm", "panic_count"},
    {"vsock", "activate_fails cfg_fails conn_event_fails conns_added conns_killed conns_removed "
              "ev_queue_event_fails killq_resync muxer_event_fails rx_bytes_count "
              "rx_packets_count rx_queue_event_count rx_queue_event_fails rx_read_fails "
              "tx_bytes_count tx_flush_fails tx_packets_count tx_queue_event_count "
              "tx_queue_event_fails tx_write_fails"},
};

#define FROM(counter) offsetof(struct virtio_counters, counter)

static const struct metric_source {
    const char *kind, *group, *name;
    size_t offset;
} sources[] = {
    {"block", "block", "read_bytes", FROM(bytes_in)},
    {"block", "block", "read_count", FROM(requests_in)},
    {"block", "block", "write_bytes", FROM(bytes_out)},
    {"block", "block", "write_count", FROM(requests_out)},
    {"block", "block", "execute_fails", FROM(errors)},
    {"block", "block", "event_fails", FROM(faults)},
    {"block", "block", "rate_limiter_throttled_events", FROM(throttled)},
    {"net", "net", "rx_bytes_count", FROM(bytes_in)},
    {"net", "net", "rx_packets_count", FROM(requests_in)},
    {"net", "net", "rx_count", FROM(requests_in)},
    {"net", "net", "tx_bytes_count", FROM(bytes_out)},
    {"net", "net", "tx_packets_count", FROM(requests_out)},
    {"net", "net", "tx_count", FROM(requests_out)},
    {"net", "net", "tx_fails", FROM(errors)},
    {"net", "net", "event_fails", FROM(faults)},
    {"net", "net", "tx_rate_limiter_throttled", FROM(throttled)},
    {"vsock", "vsock", "rx_bytes_count", FROM(bytes_in)},
    {"vsock", "vsock", "rx_packets_count", FROM(requests_in)},
    {"vsock", "vsock", "tx_bytes_count", FROM(bytes_out)},
    {"vsock", "vsock", "tx_packets_count", FROM(requests_out)},
    {"vsock", "vsock", "conn_event_fails", FROM(errors)},
    {"console", "uart", "read_count", FROM(bytes_in)},
    {"console", "uart", "write_count", FROM(bytes_out)},
    {"console", "uart", "missed_write_count", FROM(dropped)},
};

#define GET(route, name)   "GET", route, "get_api_requests", name "_count"
#define PUT(route, name)   "PUT", route, "put_api_requests", name "_count", name "_fails"
#define PATCH(route, name) "PATCH", route, "patch_api_requests", name "_count", name "_fails"

static const struct counted_route {
    const char *method, *path, *group, *count, *fails;
} routes[] = {
    {GET("/", "instance_info")},
    {GET("/machine-config", "machine_cfg")},
    {GET("/version", "vmm_version")},
    {PUT("/actions", "actions")},
    {PUT("/boot-source", "boot_source")},
    {PUT("/drives/", "drive")},
    {PUT("/logger", "logger")},
    {PUT("/machine-config", "machine_cfg")},
    {PUT("/metrics", "metrics")},
    {PUT("/network-interfaces/", "network")},
    {PUT("/vsock", "vsock")},
    {PATCH("/drives/", "drive")},
    {PATCH("/machine-config", "machine_cfg")},
    {PATCH("/network-interfaces/", "network")},
};

/* The monitor does not tell reads from writes, and most exits are writes. */
static const struct {
    const char *own, *name;
} exits[] = {{"mmio", "exit_mmio_write"}, {"port_io", "exit_io_out"}};

_Static_assert(ARRAY_SIZE(sources) <= FIRECRACKER_SOURCES_MAX &&
                   ARRAY_SIZE(routes) <= FIRECRACKER_ROUTES_MAX &&
                   ARRAY_SIZE(exits) <= FIRECRACKER_EXITS_MAX,
               "the totals need more room");

void firecracker_count_request(struct firecracker_totals *totals, const char *method,
                               const char *route, bool failed)
{
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
        if (strcmp(routes[i].method, method) == 0 && strcmp(routes[i].path, route) == 0)
            (failed ? totals->failed_requests : totals->requests)[i]++;
    }
}

static json_t *zeros(const char *members)
{
    json_t *object = json_object();
    char name[NAME_BYTES];

    for (int length; sscanf(members, "%63s%n", name, &length) == 1; members += length) {
        json_object_set_new(object, name,
                            strstr(name, TIMES_SUFFIX)
                                ? json_pack("{sisisi}", "min_us", 0, "max_us", 0, "sum_us", 0)
                                : json_integer(0));
    }
    return object;
}

/* Does nothing where the line has no such name. */
static void add(json_t *line, const char *group, const char *name, uint64_t growth)
{
    json_t *count = json_object_get(json_object_get(line, group), name);

    json_integer_set(count, (json_int_t)((json_integer_value(count) + growth) & INT64_MAX));
}

static void put_device(json_t *line, const struct device_metrics *device, uint64_t *totals,
                       const uint64_t *told)
{
    char own_group[NAME_BYTES];

    snprintf(own_group, sizeof(own_group), "%s_%s", device->kind, device->id);
    for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
        if (groups[i].per_device && strcmp(groups[i].name, device->kind) == 0)
            json_object_set_new(line, own_group, zeros(groups[i].members));
    }
    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        if (strcmp(sources[i].kind, device->kind) != 0)
            continue;
        totals[i] = device_metrics_counter(device, sources[i].offset);
        add(line, sources[i].group, sources[i].name, totals[i] - told[i]);
        add(line, own_group, sources[i].name, totals[i] - told[i]);
    }
}

void firecracker_put_metrics(json_t *line, const struct metrics *metrics,
                             struct firecracker_totals *totals,
                             const struct firecracker_totals *told)
{
    for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
        json_object_set_new(line, groups[i].name, zeros(groups[i].members));
    for (size_t i = 0; i < metrics->device_count; i++)
        put_device(line, &metrics->devices[i], totals->devices[i], told->devices[i]);
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
        add(line, routes[i].group, routes[i].count, totals->requests[i] - told->requests[i]);
        add(line, routes[i].group, routes[i].fails,
            totals->failed_requests[i] - told->failed_requests[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(exits); i++) {
        for (size_t kind = 0; kind < metrics->exit_count; kind++) {
            if (strcmp(metrics->exits[kind].name, exits[i].own) == 0)
                totals->exits[i] = metrics->exits[kind].count;
        }
        add(line, "vcpu", exits[i].name, totals->exits[i] - told->exits[i]);
    }
    add(line, "logger", "missed_metrics_count", totals->lost_metrics - told->lost_metrics);
    add(line, "logger", "missed_log_count", totals->lost_log_lines - told->lost_log_lines);
}
