/* What `thimble ls`, `inspect` and `stats` are told of a guest. None has a variable's value. */
#pragma once

#include "host/keeper/forwards.h"
#include "host/keeper/meter.h"
#include "host/keeper/monitor_process.h"

struct view_sources {
    const struct guest_plan *plan;
    const struct guest_facts *facts;
    const struct forwards *forwards;
    const struct monitor_process *monitor;
    struct meter *meter;
};

/* `view` is that of CONTROL_DESCRIBE, or NULL. */
json_t *guest_view(const char *view, const struct view_sources *sources);
