/* Stands where the monitor does, and records what the API asks of it. */
#pragma once

#include "vmm/api/api.h"

struct fake_monitor {
    struct api_monitor calls;
    struct config *config;
    enum guest_state state;
    bool failing;
    char asked[256]; /* Each call, with its arguments and a semicolon. */
};

void fake_monitor_init(struct fake_monitor *fake, struct config *config);
