/*
 * A rate limit at work. Work starts while both buckets hold a token, and pays afterwards, into
 * debt if need be: so a request larger than a bucket passes, and the average still holds.
 */
#pragma once

#include "devices/rate_limit.h"
#include "virtio/backend.h"

struct bucket {
    struct bucket_config config;
    uint64_t burst_left;
    uint64_t full_at_ns;
};

struct limiter {
    struct bucket bytes, operations;
    bool holding;
    struct rate_limit_config next; /* Under the device's lock. */
};

/* Set-up. */
void limiter_init(struct limiter *limiter, const struct rate_limit_config *config);
/* The control thread. A bucket whose settings are the same keeps its level. */
void limiter_post(struct limiter *limiter, struct virtio_device *device,
                  const struct rate_limit_config *config);

/* The device's thread. */
void limiter_update(struct limiter *limiter, struct virtio_device *device);
/* If work must wait, this asks for a turn at the right time. */
bool limiter_admits(struct limiter *limiter, struct virtio_device *device);
void limiter_charge(struct limiter *limiter, const struct virtio_device *device,
                    uint64_t operations, uint64_t size_bytes);
