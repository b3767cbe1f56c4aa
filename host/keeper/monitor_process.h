/* The guest's thimble-vmm: starts it, follows what it reports, and ends it. One at a time. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/life.h"
#include "host/keeper/monitor_arguments.h"
#include "host/keeper/record.h"
#include "host/keeper/tail.h"

#define EVENT_LINE_BYTES 65536

struct monitor_process {
    struct reactor *reactor;
    struct step_listener *listener;
    void (*lost)(struct monitor_process *process); /* It has ended, and no step awaited that. */
    const struct guest_plan *plan;
    struct event_record *record;

    struct child child;
    int owner_fd; /* The monitor stops when this is closed, even by the keeper's death. */
    bool started, awaits_start, awaits_end, killed;
    bool is_on_trial;       /* If it ends now another takes its place, so that is no event. */
    bool is_probe;          /* Nor is its start. */
    bool refused;           /* It ended because of what it was asked for. */
    struct thimble_end end; /* Its reason is 0 until the monitor has ended. */

    /* These three outlast each monitor. A message is empty if there is nothing to tell. */
    struct error loss; /* The host failed a write of the guest's. */
    char weak_jail[THIMBLE_MESSAGE_BYTES];
    uint64_t console_bytes;

    struct timer conclusion;
    struct tail messages, console;
    struct fd_watch events;
    size_t event_bytes;
    char event[EVENT_LINE_BYTES];
};

void monitor_process_init(struct monitor_process *process, struct reactor *reactor,
                          struct step_listener *listener,
                          void (*lost)(struct monitor_process *process),
                          const struct guest_plan *plan, struct event_record *record);

/* Makes the monitor's directory. Then listen there, and then launch it. */
int monitor_prepare(struct error *err);
/* A listener for the guest's connections to this vsock port. */
int monitor_listen(uint32_t port, struct error *err);
/* Connects to one of the monitor's sockets, without waiting. Sets errno on failure. */
int monitor_connect(const char *name);

enum step_result monitor_launch(struct monitor_process *process, struct monitor_source source,
                                struct error *err);

/* 0 if there is no monitor, or it is on its way out. */
pid_t monitor_living_pid(const struct monitor_process *process);

/* Takes at once what it has already reported. Its end is still told from the loop. */
void monitor_attend(struct monitor_process *process);

/* Has it write out its disks and report its end. */
enum step_result monitor_halt(struct monitor_process *process);
void monitor_give_up(struct monitor_process *process);

/* Kills it, and takes it for gone, though the host's kernel has yet to tear it down. */
void monitor_abandon(struct monitor_process *process);

/*
 * Kills it. Returns true once it is gone, with its directory; until then, call again after each
 * SIGCHLD.
 */
bool monitor_remove(struct monitor_process *process);
