/* virtio-net on a tap or a passt socket. These are for the control thread. */
#pragma once

#include "devices/egress.h"
#include "devices/rate_limit.h"
#include "virtio/device.h"

#include <limits.h>

#define NET_MAC_BYTES 6

enum net_backend {
    NET_TAP_NAME,
    NET_TAP_FD,
    NET_PASST
};

struct net_config {
    enum net_backend backend;
    char name[PATH_MAX]; /* The tap's name, or passt's socket. */
    int fd;              /* The device keeps a copy. */
    uint8_t mac[NET_MAC_BYTES];
    struct rate_limit_config rx_limit, tx_limit;
    struct egress_config egress;
};

struct virtio_device *net_create(const struct net_config *config, const struct virtio_host *host,
                                 struct error *err);

void net_set_limits(struct virtio_device *device, const struct rate_limit_config *rx,
                    const struct rate_limit_config *tx);

/* The device offers refusals at a bounded rate, and signals control_fd; it counts them all. */
bool net_take_refusal(struct virtio_device *device, struct egress_refusal *refusal);
