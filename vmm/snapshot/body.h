/* The body of a state file, in its two parts. Each function both saves and loads. */
#pragma once

#include "vmm/machine.h"

/* What must be known before the machine can be made. */
struct snapshot_outline {
    bool has_power_button;
    uint32_t json_bytes;
    const char *json; /* config_save_machine()'s. After a load it points into the state. */
};

void snapshot_outline_state(struct snapshot_outline *outline, struct state *state);

/* Fails in `err`, also for a failure of the state. */
int snapshot_machine_state(struct machine *machine, struct state *state, struct error *err);
