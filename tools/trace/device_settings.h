/* All that a device is made from but its paths, as a RECORD_DEVICE holds it. The control thread. */
#pragma once

#include "devices/block.h"
#include "devices/console.h"
#include "devices/net.h"
#include "devices/vsock.h"
#include "tools/trace/format.h"

#define SETTINGS_MAX_BYTES (4 * KIB)

struct device_settings {
    enum trace_device_kind kind;
    struct guest_memory memory; /* Its layout. */
    struct block_config block;
    bool swappable;
    struct net_config net;
    struct vsock_config vsock;
    struct console_config console;
    struct console_stdio stdio;
};

/* Saves them, or loads them over zeros and `kind`. Either way paths and descriptors turn false. */
void device_settings_state(struct device_settings *settings, struct state *state);
void rate_limit_state(struct rate_limit_config *limit, struct state *state);
