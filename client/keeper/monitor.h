/* The guest's thimble-vmm process. */
#pragma once

#include "client/include/thimble.h"
#include "client/keeper/tail.h"

/* Relative to the guest's directory; the sockets are relative to that one. */
#define MONITOR_DIRECTORY    "monitor"
#define MONITOR_VSOCK_SOCKET "vsock"
#define MONITOR_API_SOCKET   "api"
#define MONITOR_PASST_SOCKET "passt"

/* The descriptor as which the monitor gets the first disk. A prefault list follows the last. */
#define MONITOR_FD_DISKS 5

#define EVENT_LINE_BYTES 65536

struct keeper;

struct monitor {
    pid_t pid; /* 0 if there is none. */
    int directory_fd;
    int owner_fd; /* The monitor stops when this is closed, even by the keeper's death. */
    int events_fd;
    bool started;
    bool refused;           /* It ended because of what it was asked for. */
    struct thimble_end end; /* Its reason is 0 until the monitor has ended. */
    struct tail messages, console;
    size_t event_bytes;
    char event[EVENT_LINE_BYTES];
};

void monitor_init(struct monitor *monitor);

/* Makes the monitor's directory. Then listen there, and then spawn it. */
int monitor_prepare(struct keeper *keeper, struct error *err);
/* A listener for the guest's connections to this vsock port. */
int monitor_listen(uint32_t port, struct error *err);
/* Boots, or restores the snapshot in `restore`. Returns once the monitor has started. */
int monitor_spawn(struct keeper *keeper, const char *restore, struct error *err);

void monitor_read_events(struct keeper *keeper);
void monitor_read_console(struct keeper *keeper);

/* Lets the monitor write out its disks and report its end, for a bounded time. */
void monitor_stop(struct keeper *keeper);
/* Kills and reaps it if it is there, and removes its directory. */
void monitor_remove(struct keeper *keeper);
