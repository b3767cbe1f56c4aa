/* Learns what a model's device offers as a guest would: by its registers, and by trying requests.
 */
#pragma once

#include "tools/surface/model.h"

#define PROBE_QUEUES_MAX 16
/* Every request type below this is tried. Each of vsock's takes three connections, so fewer are. */
#define PROBE_TYPES       256
#define PROBE_VSOCK_TYPES 32

enum probe_answer {
    PROBE_UNKNOWN,
    PROBE_REFUSED, /* The device knows the type, and fails it. */
    PROBE_SERVED,
};

struct probe_result {
    uint32_t device_id;
    uint64_t features;
    unsigned queue_count;
    uint32_t queue_sizes[PROBE_QUEUES_MAX];
    enum probe_answer requests[PROBE_TYPES];
};

void probe_device(const struct model *model, struct virtio_device *device,
                  struct probe_result *result);
