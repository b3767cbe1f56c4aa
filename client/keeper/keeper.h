/*
 * thimble-keeper: one small process for each guest. It owns the monitor, passt and the guest's
 * files, enforces the lifetime, relays forwards, and cleans up however its caller ends. It has one
 * thread, and works in the guest's directory:
 *
 *     control    the socket of client/common/control.h
 *     monitor/   all that the monitor can reach; what is found there is hostile
 *     asleep/    state and memory, while the guest sleeps
 *
 * It does one thing at a time. Every wait goes through keeper_await(), which goes on reading the
 * monitor's output and gives up when the guest has to end.
 */
#pragma once

#include "client/common/control.h"
#include "client/common/deadline.h"
#include "client/common/settings.h"
#include "client/common/values.h"
#include "client/keeper/disks.h"
#include "client/keeper/monitor.h"
#include "client/keeper/network.h"
#include "client/keeper/record.h"
#include "client/keeper/written.h"

enum guest_state {
    GUEST_RUNNING,
    GUEST_PAUSED,
    GUEST_ASLEEP,
};

struct keeper;
struct client;
struct forward;

/* A descriptor of the main loop. */
struct watch {
    int fd;
    void (*ready)(struct keeper *keeper, struct watch *watch);
};

struct keeper {
    struct settings settings;
    bool detached, one_shot, shows_progress;
    char name[GUEST_NAME_MAX_BYTES + 1];
    int registry_fd;
    int directory_fd; /* Holds the lock that marks the guest as alive. */
    int signal_fd;
    int epoll_fd;
    int reserve_fd; /* Given up for a moment when descriptors run out. */
    int rootfs_fd;  /* The caller's pipe or file that --rootfs names; -1 if it is a plain path. */
    int owner_fd;   /* The guest ends when this is closed; -1 if it is detached. */

    uint64_t cpus, memory_bytes;
    struct disks disks;
    struct network network;
    struct monitor monitor;
    struct written written;
    struct record record;
    struct wire_buffer start_answer; /* It gathers warnings. */
    int defaults_fd;                 /* CONTROL_DEFAULTS. */
    int spare_fd; /* A connection to init that has served its purpose, for the next command. */

    enum guest_state state;
    bool set_up;        /* The guest has mounted its disks. */
    bool has_diff_base; /* The pages dirtied since a snapshot that the user holds are known. */
    time_t started;
    uint64_t deadline_ns; /* The end of the lifetime. */
    uint64_t idle_since_ns;
    uint64_t console_bytes;

    struct watch listener;
    struct watch clock; /* Readable when the host's clock has been set. */
    bool clock_is_stale;
    struct client *clients;
    struct forward *forwards;
    unsigned splice_count;

    bool lazy_stop;    /* The owner is leaving, and should not wait for the teardown. */
    struct error loss; /* Why some of its writes were lost; the message is empty if none was. */
    uint64_t finish_deadline_ns;
    bool finishing;         /* `end` no longer cuts waits short. */
    struct thimble_end end; /* Its reason is 0 until the guest has to end. */
};

/* Only the first call counts. */
void keeper_end(struct keeper *keeper, enum thimble_end_reason reason, const char *format, ...)
    PRINTF_LIKE(3);

/*
 * Waits for `events` on `fd`, which may be -1. Returns 1; 0 at the deadline or when the monitor has
 * just reported its start; or -1 if the monitor has ended or the guest has to.
 */
int keeper_await(struct keeper *keeper, int fd, short events, uint64_t deadline_ns,
                 struct error *err);

/* Receives at least one byte, or fails. `peer` names the sender for messages. */
ssize_t keeper_receive(struct keeper *keeper, int fd, void *buffer, size_t size,
                       uint64_t deadline_ns, const char *peer, struct error *err);

/* Returns a non-blocking connection, or -1. One that no descriptor is left for is closed. */
int keeper_accept(struct keeper *keeper, int listener_fd);

/* epoll_ctl() for the main loop. */
int keeper_watch(struct keeper *keeper, int operation, struct watch *watch, uint32_t events);

/* For the caller that starts the guest. */
void keeper_warn(struct keeper *keeper, const char *format, ...) PRINTF_LIKE(2);
