/*
 * The life of a guest, as one table of state by event; see life.c. It has no descriptor, child or
 * clock of its own, but acts through `struct life_world`. No function here waits.
 */
#pragma once

#include "host/common/keeper_protocol.h"

/* A unit of work that the world does. It ends at once, or with a later life_step_ended(). */
enum life_step {
    STEP_NONE,
    STEP_CLAIM,         /* Take the name, once a dying guest has let go of it. */
    STEP_IMPORT,        /* Find or make the root image; or read the snapshot. */
    STEP_MAKE_DISKS,    /* Format the scratch disk; or copy the snapshot's writable disks. */
    STEP_AWAIT_DISKS,   /* Let a dying guest's monitor give up its locks. */
    STEP_FIND_TEMPLATE, /* It fails if there is none for this guest. */
    STEP_TRY_TEMPLATE,  /* Start a monitor on it. */
    STEP_LAUNCH,        /* Start a monitor, to boot or clone the guest. */
    STEP_INTRODUCE,     /* Give the guest its root, name and addresses. */
    STEP_PAUSE,
    STEP_RESUME,
    STEP_STAGE,       /* Start the job of a snapshot or a sleep; it copies what cannot change. */
    STEP_SYNC,        /* Have the guest write out the disks that outlast it. */
    STEP_SAVE_MEMORY, /* Have the paused monitor write its state and memory. */
    STEP_SAVE_DISKS,  /* Let the job copy what the guest could change. */
    STEP_PUBLISH,     /* Let the job put the files in place, and end. */
    STEP_DISCARD,     /* End the job, which removes what it has made. */
    STEP_REAP,        /* Kill the monitor and passt, and see them gone. */
    STEP_GUARD_DISKS, /* Lock the disks while there is no monitor to do that. */
    STEP_RESTORE,     /* Start a monitor on what a sleep saved. */
    STEP_REFRESH,     /* Give the woken guest the time and fresh randomness. */
    STEP_PRESERVE,    /* Store all that a later keeper needs to wake it. */
    STEP_ROUSE,       /* Take that back, and see that it has what it needs to wake. */
    STEP_REVIVE,      /* Take over what an earlier keeper preserved. */

    STEP_OFFER,       /* Start the job of a migration; the receiver accepts the guest. */
    STEP_MIRROR,      /* Let the job bring up to date a snapshot for STEP_RESTORE. */
    STEP_PAUSE_ALONE, /* It fails if a command is attached. */
    STEP_RETIRE,      /* As STEP_REAP, but only until a new monitor could start. */
    STEP_SEND,        /* Let the job copy the guest in rounds, and at last pause it. */
    STEP_HAND_OVER,   /* Let the job tell the receiver to run it. */

    STEP_AWAIT_OFFER,
    STEP_PLAN_ARRIVAL,
    STEP_PROBE,     /* Start a paused monitor on the offered state, with no memory. */
    STEP_TAKE_IN,   /* Start the job that receives memory and disks. */
    STEP_LOAD,      /* Start a paused monitor on what has come. */
    STEP_AWAIT_GO,  /* Let the job wait until the sender has let go. */
    STEP_TAKE_OVER, /* Resume the guest. From now on it is this host's. */
    STEP_CONFIRM,   /* Tell the sender that it runs. */

    STEP_SHUT_DOWN, /* Have the guest end its processes and write out its disks. */
    STEP_HALT,      /* Let the monitor sync the disks and report its end. */
    STEP_LINGER,    /* Let an owner that is about to exit go first. */
    STEP_COUNT,
};

enum step_result {
    STEP_FAILED = -1,
    STEP_PENDING = 0,
    STEP_DONE = 1,
};

/* How a module that returned STEP_PENDING reports the end; `err` is NULL for a success. */
struct step_listener {
    void (*ended)(struct step_listener *listener, const struct error *err);
};

enum life_request_kind {
    REQUEST_ATTACH, /* For a command or a copy. */
    REQUEST_PAUSE,
    REQUEST_RESUME,
    REQUEST_SLEEP,
    REQUEST_WAKE,
    REQUEST_SNAPSHOT,
    REQUEST_MIGRATE,
    REQUEST_KINDS,
};

/* Whoever makes one keeps it until it is answered, which happens exactly once. */
struct life_request {
    enum life_request_kind kind;
    void (*answer)(struct life_request *request, const struct error *err);
    const char *path; /* Of a snapshot. */
    bool diff;
    bool is_for_forks; /* The snapshot lasts only until they have started. */
    int client_fd;     /* Of a migration. */
    struct life_request *next;
};

/* What the rest of the keeper, and its users, need to know of a state. */
enum life_phase {
    LIFE_STARTING,
    LIFE_RUNNING,
    LIFE_PAUSING, /* Or resuming. */
    LIFE_PAUSED,
    LIFE_SAVING,
    LIFE_ASLEEP,
    LIFE_WAKING,
    LIFE_STOPPING,
    LIFE_ENDED, /* Or it sleeps on, and only this keeper has ended: see `has_left`. */
};

struct life;

struct life_world {
    /* The step is for the `current` request, if there is one. None of these may raise an event. */
    enum step_result (*begin)(struct life *life, enum life_step step, struct error *err);
    /* The pending step is given up, and must report nothing more. */
    void (*cancel)(struct life *life);
    /* Asks for life_alarm() after that long, in place of an earlier alarm; 0 for none. */
    void (*set_alarm)(struct life *life, uint64_t after_ms);
    /* A state has been entered. */
    void (*changed)(struct life *life);
    /* Whether it has mounted a disk that outlasts it. */
    bool (*must_write_out)(const struct life *life);
};

struct life {
    const struct life_world *world;
    const char *name;
    unsigned state, last_rest;
    uint64_t lifetime_ms; /* The guest's time limit, or 0. The world sets it. */
    bool tracks_writes;   /* Its monitor logs dirty pages. Likewise. */
    bool is_preserved;    /* It sleeps, and would outlast this keeper. Likewise. */
    bool has_left;
    bool may_have_moved; /* It may run on another host, and so must not run here unasked. */
    bool awaits_save;    /* It has to end, but its monitor is still saving it. */
    struct life_request *current, *waiting;
    struct error failure;   /* Of the current request, or of the start. Empty if there is none. */
    struct error unwritten; /* Why the guest did not write out its disks. Likewise. */
    struct thimble_end end; /* Its reason is 0 until the guest has to end. */
};

void life_begin(struct life *life, const struct life_world *world, const char *name,
                enum keeper_task task);

/* The events. */
void life_submit(struct life *life, struct life_request *request);
void life_step_ended(struct life *life, const struct error *err);
void life_alarm(struct life *life);
/* Only the first reason counts. */
void life_stop(struct life *life, enum thimble_end_reason reason, const char *message);
/* The keeper is to end. A guest that is preserved sleeps on, and any other is stopped. */
void life_dismiss(struct life *life);
/* The monitor has ended, and no step was waiting for that. */
void life_lose_monitor(struct life *life, const struct thimble_end *end);

enum life_phase life_phase(const struct life *life);
/* Whether the guest is paused, or was when the present request began. */
bool life_was_paused(const struct life *life);
/* Likewise, whether it is or was running. */
bool life_was_running(const struct life *life);
/* Whether no monitor will run it again. */
bool life_is_over(const struct life *life);
/* Whether a connection to the guest would reach it, now or once it has been resumed. */
bool life_takes_connections(const struct life *life);
/* Says how to decide on a guest that `may_have_moved`. `cause` may be NULL. Returns -1. */
int life_explain_undecided(const struct life *life, const char *cause, struct error *err);

/* For tests: how many states there are, and what each is called. */
unsigned life_state_count(void);
const char *life_state_name(unsigned state);
