/*
 * Metrics as Firecracker's clients parse them: its names, and each count as the growth since the
 * last line. Control thread only.
 */
#pragma once

#include "vmm/config/arena_json.h"
#include "vmm/telemetry/telemetry.h"

#define FIRECRACKER_SOURCES_MAX 32
#define FIRECRACKER_ROUTES_MAX  16
#define FIRECRACKER_EXITS_MAX   4

/* Totals since the start, by their places in the tables of firecracker_metrics.c. */
struct firecracker_totals {
    uint64_t devices[CONFIG_DEVICES_MAX][FIRECRACKER_SOURCES_MAX];
    uint64_t requests[FIRECRACKER_ROUTES_MAX], failed_requests[FIRECRACKER_ROUTES_MAX];
    uint64_t exits[FIRECRACKER_EXITS_MAX];
    uint64_t lost_metrics, lost_log_lines;
};

void firecracker_count_request(struct firecracker_totals *totals, const char *method,
                               const char *route, bool failed);

/* Brings `totals` up to `metrics`, and adds to `line` how they have grown since `told`. */
void firecracker_put_metrics(json_t *line, const struct metrics *metrics,
                             struct firecracker_totals *totals,
                             const struct firecracker_totals *told);
