/* virtio-console with one port. These are for the control thread. */
#pragma once

#include "virtio/device.h"

#include <limits.h>

/* Output that waits for its reader, and input that waits for the guest: this much of each. */
#define CONSOLE_BACKLOG_BYTES (64 * KIB)
/* A reader that takes nothing for this long no longer holds up the guest or a flush. */
#define CONSOLE_PATIENCE_NS (3 * NS_PER_S)

enum console_backend {
    CONSOLE_STDIO,
    CONSOLE_OFF,
    CONSOLE_FILE,
    CONSOLE_SOCKET
};

struct console_config {
    enum console_backend backend;
    char path[PATH_MAX];
};

/* For CONSOLE_STDIO. The device takes over both descriptors, whose writes and reads never block. */
struct console_stdio {
    int input_fd; /* -1 if there is none. It may be a regular file or /dev/null. */
    int output_fd;
    bool escape; /* The input is a terminal: Ctrl-] q asks to stop, Ctrl-] Ctrl-] sends one. */
};

/* Once this has succeeded with CONSOLE_SOCKET, the caller unlinks config->path. */
struct virtio_device *console_create(const struct console_config *config,
                                     const struct console_stdio *stdio,
                                     const struct virtio_host *host, struct error *err);

void console_resize(struct virtio_device *device, uint16_t columns, uint16_t rows);

/* Whether the user has typed the escape to stop. Typing it signals control_fd. */
bool console_stop_requested(const struct virtio_device *device);
