/* virtio-vsock streams over Unix sockets. This is for the control thread. */
#pragma once

#include "virtio/device.h"

#include <limits.h>

#define VSOCK_CONNECTIONS_MAX 1024
/* The credit of each connection: what the guest may send ahead of the host's reading. */
#define VSOCK_WINDOW_BYTES (256 * KIB)
/* For the host's part of a handshake, and for a guest that may be booting or very busy. */
#define VSOCK_HANDSHAKE_NS (10 * NS_PER_S)
#define VSOCK_ANSWER_NS    (60 * NS_PER_S)

struct vsock_config {
    char path[PATH_MAX]; /* The host connects here; the guest's port P leads to PATH_P. */
    uint32_t cid;
};

/* Once this has succeeded, the caller unlinks config->path. */
struct virtio_device *vsock_create(const struct vsock_config *config,
                                   const struct virtio_host *host, struct error *err);
