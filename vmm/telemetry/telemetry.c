#include "vmm/telemetry/telemetry.h"

#include "base/sparse.h"
#include "vmm/config/schema.h"
#include "vmm/telemetry/firecracker_metrics.h"
#include "vmm/telemetry/sink.h"

#include <stdio.h>
#include <string.h>

#define EVENTS_FORMAT 1
/* Leaves room for "more" in a line that a pipe takes whole. */
#define LINE_BUDGET_BYTES (PIPE_BUF - 32)

struct telemetry {
    const struct config *config;
    int log_fd;
    int untold_disk_errors[CONFIG_DRIVES_MAX];
    struct sink events, metrics;
    struct firecracker_totals totals, told_totals;
};

#define COUNTER(name) {#name, offsetof(struct virtio_counters, name)}

static const struct {
    const char *name;
    size_t offset;
} device_counters[] = {
    COUNTER(requests_in), COUNTER(requests_out), COUNTER(bytes_in),  COUNTER(bytes_out),
    COUNTER(errors),      COUNTER(dropped),      COUNTER(throttled), COUNTER(faults),
};

/* An empty path leaves *fd as it is. */
static int reopen(int *fd, const char *path, const char *what, struct error *err)
{
    if (!path || !*path)
        return 0;

    int opened = sink_open_path(path, err);
    if (opened < 0)
        return error_prefix(err, "%s", what);
    close_fd(fd);
    *fd = opened;
    return 0;
}

int telemetry_open_log(struct telemetry *telemetry, struct error *err)
{
    const struct logger_config *logger = &telemetry->config->logger;

    if (reopen(&telemetry->log_fd, logger->path, "log", err) < 0)
        return -1;
    if (telemetry->log_fd >= 0) {
        log_set_fd(telemetry->log_fd);
        log_set_level(LOG_INFO);
    }
    if (logger->has_level)
        log_set_level(logger->level);
    log_show_level(logger->show_level);
    if (logger->show_origin)
        log_warning("show_log_origin: Thimble's log lines name no source file");
    return 0;
}

int telemetry_open_metrics(struct telemetry *telemetry, struct error *err)
{
    return reopen(&telemetry->metrics.fd, telemetry->config->metrics.path, "metrics", err);
}

struct telemetry *telemetry_open(const struct config *config, struct error *err)
{
    struct telemetry *telemetry = sparse_alloc(sizeof(*telemetry));

    if (!telemetry) {
        error_host(err, "cannot allocate memory: %m");
        return NULL;
    }
    telemetry->config = config;
    telemetry->log_fd = telemetry->events.fd = telemetry->metrics.fd = -1;
    if (reopen(&telemetry->events.fd, config->events_path, "events", err) < 0 ||
        telemetry_open_metrics(telemetry, err) < 0 || telemetry_open_log(telemetry, err) < 0) {
        telemetry_close(telemetry);
        return NULL;
    }
    return telemetry;
}

void telemetry_close(struct telemetry *telemetry)
{
    if (telemetry->log_fd >= 0)
        log_set_fd(STDERR_FILENO);
    close_fd(&telemetry->log_fd);
    close_fd(&telemetry->events.fd);
    close_fd(&telemetry->metrics.fd);
    munmap(telemetry, sizeof(*telemetry));
}

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static void put_text(json_t *object, const char *key, const char *text)
{
    put(object, key, text ? arena_text(text) : json_null());
}

static void put_count(json_t *object, const char *key, uint64_t count)
{
    put(object, key, json_integer((json_int_t)(count & INT64_MAX)));
}

static void put_times(json_t *line, uint64_t time_ns)
{
    uint64_t ago_ns = monotonic_ns() - time_ns;

    put_count(line, "utc_timestamp_ms", (clock_ns(CLOCK_REALTIME) - ago_ns) / NS_PER_MS);
    put_count(line, "monotonic_ns", time_ns);
}

static json_t *new_event(const struct telemetry *telemetry, const char *name, uint64_t time_ns)
{
    json_t *event = json_object();

    put_text(event, "event", name);
    put_times(event, time_ns);
    put_text(event, "id", telemetry->config->id);
    if (telemetry->events.lost_lines > 0)
        put_count(event, "lost_events", telemetry->events.lost_lines);
    return event;
}

static void tell_disk_errors(struct telemetry *telemetry)
{
    for (unsigned i = 0; i < CONFIG_DRIVES_MAX; i++) {
        const struct drive_config *drive = &telemetry->config->drives[i];
        int error = telemetry->untold_disk_errors[i];

        if (error == 0)
            continue;

        ARENA_SCOPE;
        json_t *event = new_event(telemetry, "disk_error", monotonic_ns());
        put_text(event, "device", drive->id);
        put_count(event, "index", i);
        put_text(event, "path", drive->block.path);
        put_count(event, "errno", (uint64_t)error);
        put_text(event, "reason", strerror(error));
        if (sink_offer(&telemetry->events, event))
            telemetry->untold_disk_errors[i] = 0;
    }
}

/* NULL if nobody listens. */
static json_t *begin_event(struct telemetry *telemetry, const char *name, uint64_t time_ns)
{
    if (telemetry->events.fd < 0)
        return NULL;
    tell_disk_errors(telemetry);
    return new_event(telemetry, name, time_ns);
}

void telemetry_start(struct telemetry *telemetry, const struct config *config,
                     const struct jail_layer *layers, size_t layer_count)
{
    ARENA_SCOPE;
    json_t *event = begin_event(telemetry, "start", monotonic_ns());

    if (!event)
        return;
    put_count(event, "format", EVENTS_FORMAT);
    put_text(event, "version", THIMBLE_VERSION);
    if (config->restore.state_path[0])
        put_text(event, "restored_from", config->restore.state_path);
    put(event, "config", fields_write(schema_sections, config));
    put(event, "annotation", field_json.write(NULL, config->annotation));

    json_t *in_force = json_array(), *missing = json_object();
    for (size_t i = 0; i < layer_count; i++) {
        if (layers[i].missing)
            put_text(missing, layers[i].name, layers[i].missing);
        else
            json_array_append_new(in_force, json_string(layers[i].name));
    }
    put(event, "jail", json_pack("{soso}", "in_force", in_force, "missing", missing));
    sink_write(&telemetry->events, event);
}

void telemetry_phase(struct telemetry *telemetry, const char *name, uint64_t time_ns)
{
    ARENA_SCOPE;
    json_t *event = begin_event(telemetry, "phase", time_ns);

    if (!event)
        return;
    put_text(event, "name", name);
    sink_write(&telemetry->events, event);
}

void telemetry_note(struct telemetry *telemetry, const char *event)
{
    ARENA_SCOPE;
    json_t *line = begin_event(telemetry, event, monotonic_ns());

    if (line)
        sink_write(&telemetry->events, line);
}

static json_t *begin_device_event(struct telemetry *telemetry, const char *name, const char *device,
                                  const char *reason)
{
    json_t *event = begin_event(telemetry, name, monotonic_ns());

    put_text(event, "device", device);
    put_text(event, "reason", reason);
    return event;
}

void telemetry_fault(struct telemetry *telemetry, const char *device, const char *reason)
{
    ARENA_SCOPE;
    json_t *event = begin_device_event(telemetry, "fault", device, reason);

    if (event)
        sink_write(&telemetry->events, event);
}

void telemetry_disk_error(struct telemetry *telemetry, unsigned index, int error)
{
    telemetry->untold_disk_errors[index] = error;
    if (telemetry->events.fd >= 0)
        tell_disk_errors(telemetry);
}

void telemetry_refusal(struct telemetry *telemetry, const char *device,
                       const struct egress_refusal *refusal)
{
    ARENA_SCOPE;
    json_t *event = begin_device_event(telemetry, "refusal", device, refusal->reason);

    if (!event)
        return;
    put_text(event, "destination", refusal->destination[0] ? refusal->destination : NULL);
    put_count(event, "port", refusal->port);
    put_count(event, "protocol", refusal->protocol);
    sink_write(&telemetry->events, event);
}

static json_t *describe_device(const struct device_metrics *device)
{
    json_t *object = json_object();

    put_text(object, "kind", device->kind);
    put_text(object, "id", device->id);
    for (size_t i = 0; i < ARRAY_SIZE(device_counters); i++)
        put_count(object, device_counters[i].name,
                  device_metrics_counter(device, device_counters[i].offset));
    return object;
}

static size_t formatted_length(const json_t *value)
{
    ARENA_SCOPE;

    return json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
}

/*
 * Fills `object`, which is `line` or lies in it, with the totals and with as many devices from
 * `first` on as keep the line whole on a pipe. Returns the first device that is left over.
 */
static size_t put_metrics(const struct telemetry *telemetry, const json_t *line, json_t *object,
                          const struct metrics *metrics, size_t first)
{
    json_t *exits = json_object(), *lost = json_object(), *devices = json_array();

    for (size_t i = 0; i < metrics->exit_count; i++)
        put_count(exits, metrics->exits[i].name, metrics->exits[i].count);
    put_count(lost, "events", telemetry->events.lost_lines);
    put_count(lost, "metrics", telemetry->metrics.lost_lines);
    put_count(lost, "log", log_lost_lines());
    put(object, "exits", exits);
    put(object, "lost_lines", lost);
    put(object, "devices", devices);

    size_t length = formatted_length(line), next;
    for (next = first; next < metrics->device_count; next++) {
        json_t *device = describe_device(&metrics->devices[next]);

        length += formatted_length(device) + 1;
        if (length > LINE_BUDGET_BYTES && next > first) {
            put(object, "more", json_true());
            break;
        }
        json_array_append_new(devices, device);
    }
    return next;
}

void telemetry_count_request(struct telemetry *telemetry, const char *method, const char *route,
                             bool failed)
{
    if (telemetry->config->as_firecracker)
        firecracker_count_request(&telemetry->totals, method, route, failed);
}

static json_t *begin_metrics(const struct config *config)
{
    json_t *line = json_object();

    put_times(line, monotonic_ns());
    if (config->metrics.emit_id)
        put_text(line, "id", config->id);
    put(line, "properties", field_json.write(NULL, config->metrics.properties));
    return line;
}

/* What a lost line held is in the next. */
static void write_firecracker_metrics(struct telemetry *telemetry, const struct metrics *metrics)
{
    ARENA_SCOPE;
    json_t *line = begin_metrics(telemetry->config);

    json_object_del(line, "monotonic_ns");
    telemetry->totals.lost_metrics = telemetry->metrics.lost_lines;
    telemetry->totals.lost_log_lines = log_lost_lines();
    firecracker_put_metrics(line, metrics, &telemetry->totals, &telemetry->told_totals);
    if (sink_write(&telemetry->metrics, line))
        telemetry->told_totals = telemetry->totals;
}

void telemetry_metrics(struct telemetry *telemetry, const struct metrics *metrics)
{
    size_t next = 0;

    if (telemetry->metrics.fd < 0)
        return;
    if (telemetry->config->as_firecracker) {
        write_firecracker_metrics(telemetry, metrics);
        return;
    }
    do {
        ARENA_SCOPE;
        json_t *line = begin_metrics(telemetry->config);

        next = put_metrics(telemetry, line, line, metrics, next);
        sink_write(&telemetry->metrics, line);
    } while (next < metrics->device_count);
}

void telemetry_exit(struct telemetry *telemetry, const char *reason, int exit_code,
                    const char *detail, const struct metrics *metrics)
{
    ARENA_SCOPE;
    char shortened[ERROR_MESSAGE_BYTES];

    if (metrics)
        telemetry_metrics(telemetry, metrics);

    json_t *event = begin_event(telemetry, "exit", monotonic_ns());
    if (!event)
        return;
    put_text(event, "reason", reason);
    put_count(event, "exit_code", (uint64_t)exit_code);

    /* Escapes can make a text six times as long, and the metrics need their half of the line. */
    size_t size = sizeof(shortened);
    do {
        snprintf(shortened, size, "%s", detail ? detail : "");
        put_text(event, "detail", shortened);
        size /= 2;
    } while (formatted_length(event) > LINE_BUDGET_BYTES / 2);

    if (metrics) {
        json_t *object = json_object();

        put(event, "metrics", object);
        put_metrics(telemetry, event, object, metrics, 0);
    }
    sink_write(&telemetry->events, event);
}
