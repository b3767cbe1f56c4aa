/*
 * The control API: Firecracker's dialect of HTTP on a Unix socket. Control thread only. After
 * api_open() nothing here allocates or blocks.
 */
#pragma once

#include "vmm/config/config.h"
#include "vmm/telemetry/telemetry.h"

#define API_CONNECTIONS_MAX 32
#define API_RANGES_MAX      512

enum guest_state {
    GUEST_NOT_STARTED,
    GUEST_RUNNING,
    GUEST_PAUSED
};

struct snapshot_request {
    const char *directory; /* Replaced whole; or else NULL, and the two paths are used. */
    const char *state_path, *memory_path;
    bool diff;
    bool transient; /* Nothing is synced, and no later diff builds on it. */
};

enum memory_action {
    MEMORY_LIST_USED,
    MEMORY_LIST_DIRTY,
    MEMORY_COPY,
    MEMORY_MIRROR,
    MEMORY_SAVE_STATE,
    MEMORY_DISCARD,
};

struct memory_request {
    enum memory_action action;
    char path[PATH_MAX];
    uint64_t ranges[2 * API_RANGES_MAX]; /* In turn a start and a length. */
    unsigned count, slow_percent;
    bool hold_disks;
};

/* What the API asks of the monitor. It has checked the request, and the state that it needs. */
struct api_monitor {
    void *context;
    enum guest_state (*state)(void *context);
    /* Boots, or restores if config->restore says so. If it fails, it may be tried again. */
    int (*start)(void *context, struct error *err);
    int (*set_paused)(void *context, bool paused, struct error *err);
    void (*press_power_button)(void *context);
    void (*flush_metrics)(void *context);
    int (*swap_drive)(void *context, unsigned index, const struct block_config *to,
                      struct error *err);
    /* Passes every rate limit of the configuration to its running device. */
    void (*apply_limits)(void *context);
    int (*create_snapshot)(void *context, const struct snapshot_request *request,
                           struct error *err);
    int (*use_memory)(void *context, const struct memory_request *request, struct error *err);
};

struct api;

/* Listens on config->api_socket, which the caller unlinks. The arguments outlive the API. */
struct api *api_open(struct config *config, struct telemetry *telemetry,
                     const struct api_monitor *monitor, struct error *err);
void api_close(struct api *api);

/* Call api_serve() when this descriptor is readable or this monotonic time has come. */
int api_fd(const struct api *api);
uint64_t api_deadline_ns(const struct api *api);
void api_serve(struct api *api);
/* The same, judging deadlines as if it were this time. */
void api_serve_at(struct api *api, uint64_t now_ns);
