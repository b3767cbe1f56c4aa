/*
 * Events and metrics as JSON lines. Control thread only. After telemetry_open() nothing here
 * allocates or blocks: a line that finds no room is dropped whole, and counted.
 */
#pragma once

#include "jail/jail.h"
#include "vmm/config/config.h"

struct named_count {
    const char *name;
    uint64_t count;
};

struct device_metrics {
    const char *kind; /* "block", "net", "vsock" or "console". */
    const char *id;
    const struct virtio_counters *counters;
};

/* The counter at this offset in struct virtio_counters. */
static inline uint64_t device_metrics_counter(const struct device_metrics *device, size_t offset)
{
    return *(const _Atomic uint64_t *)((const char *)device->counters + offset);
}

struct metrics {
    const struct named_count *exits; /* By reason, over all vCPUs. */
    size_t exit_count;
    const struct device_metrics *devices;
    size_t device_count;
};

struct telemetry;

/* Opens the events, log and metrics files that the configuration names. It outlives them. */
struct telemetry *telemetry_open(const struct config *config, struct error *err);
void telemetry_close(struct telemetry *telemetry);

/* Before the start: follow a change to that part of the configuration, or fail and change nothing.
 */
int telemetry_open_log(struct telemetry *telemetry, struct error *err);
int telemetry_open_metrics(struct telemetry *telemetry, struct error *err);

void telemetry_start(struct telemetry *telemetry, const struct config *config,
                     const struct jail_layer *layers, size_t layer_count);
/* A boot phase that ended at this monotonic time. */
void telemetry_phase(struct telemetry *telemetry, const char *name, uint64_t time_ns);
/* An event with no fields: "paused", "resumed", "snapshot". */
void telemetry_note(struct telemetry *telemetry, const char *event);
void telemetry_fault(struct telemetry *telemetry, const char *device, const char *reason);
/*
 * The host failed to write the configuration's drive `index`, with the errno `error`. This event is
 * never dropped: if it finds no room, it is tried again before each later one.
 */
void telemetry_disk_error(struct telemetry *telemetry, unsigned index, int error);
void telemetry_refusal(struct telemetry *telemetry, const char *device,
                       const struct egress_refusal *refusal);
/* An API request for this route has come; then, if it fails, once more with `failed`. */
void telemetry_count_request(struct telemetry *telemetry, const char *method, const char *route,
                             bool failed);
void telemetry_metrics(struct telemetry *telemetry, const struct metrics *metrics);
/* The last event. `detail` and `metrics` may be NULL. */
void telemetry_exit(struct telemetry *telemetry, const char *reason, int exit_code,
                    const char *detail, const struct metrics *metrics);
