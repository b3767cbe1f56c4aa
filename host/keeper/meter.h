/* What a guest has used of the host, from the host kernel's own accounts of its processes. */
#pragma once

#include "host/common/reactor.h"

#include <jansson.h>

enum meter_device {
    METER_DISK,
    METER_NET,
    METER_VSOCK,
    METER_DEVICES,
};

struct traffic {
    uint64_t in_bytes, out_bytes; /* As the guest sees it. */
};

/* It starts zeroed. A guest has a new monitor after each sleep, so the earlier ones are added up.
 */
struct meter {
    struct traffic earlier[METER_DEVICES], current[METER_DEVICES];
    pid_t monitor_pid; /* Whose `current` is. */
    bool is_blind;     /* This host does not show a process's I/O. */
};

/* Reads the accounts of a living monitor; of none for 0. Call it last just before a kill. */
void meter_read(struct meter *meter, pid_t monitor_pid);

/* The members of `thimble stats --json`: the traffic, and the keeper with all of its children. */
json_t *meter_describe(const struct meter *meter, const struct reactor *reactor);

/* Those processes, each with its pid and program. */
json_t *meter_list_processes(const struct reactor *reactor);

/* Of one process; 0 if there is none. */
uint64_t meter_cpu_ns(pid_t pid);
uint64_t meter_resident_bytes(pid_t pid);
