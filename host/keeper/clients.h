/* The connections of host/common/keeper_protocol.h: turns their messages into events, and answers.
 */
#pragma once

#include "host/common/keeper_protocol.h"
#include "host/common/reactor.h"
#include "host/keeper/activity.h"
#include "host/keeper/egress_process.h"
#include "host/keeper/life.h"
#include "host/keeper/sleeper.h"
#include "host/keeper/trim.h"

#include <jansson.h>

struct clients;

/* What a command or a copy gets. */
struct attach_grant {
    int fd; /* A connection to init, which is closed once it has been sent. */
    bool greeting_due;
    int defaults_fd;
    uint64_t deadline_ns, copy_limit_bytes;
};

struct clients_rules {
    json_t *(*describe)(struct clients *clients, const char *view); /* `view` may be NULL. */
    int (*attach)(struct clients *clients, struct attach_grant *grant, struct error *err);
    void (*detached)(struct clients *clients); /* A command or a copy has ended. */
    void (*out_of_memory)(struct clients *clients, const char *command);
    void (*owner_left)(struct clients *clients);
};

struct client;

struct clients {
    struct reactor *reactor;
    struct life *life;
    const struct clients_rules *rules;
    struct fd_watch listener;
    struct client *first;
    struct client *starter; /* Until it has had the answer to the start. */
    struct client *owner;   /* The guest ends when this one leaves. NULL if there is none. */
    bool owner_is_exiting;  /* It should not have to wait for the teardown. */
    unsigned fork_count;
    const struct guest_plan *plan; /* The keeper sets these four. */
    struct egress_process *egress;
    struct sleeper *sleeper;
    struct trim *trim;
    struct activity *activity;
};

void clients_init(struct clients *clients, struct reactor *reactor, struct life *life,
                  const struct clients_rules *rules, struct activity *activity);
/* It begins as the owner. */
int clients_add_starter(struct clients *clients, int fd, struct error *err);
/* In the guest's directory. */
int clients_listen(struct clients *clients, struct error *err);

/* Sends and frees `answer`. If the guest is `detached`, it has no owner from now on. */
void clients_tell_start(struct clients *clients, struct wire_buffer *answer, bool detached);
/* Takes the notes that have come, and ends the record of each command and copy that is left. */
void clients_close_activity(struct clients *clients);
/* `loss` is why writes were lost, or NULL. A starter that still waits gets that, or `failure`. */
void clients_tell_end(struct clients *clients, const struct thimble_end *end,
                      const struct error *loss, const struct error *failure);

/* Whether a command or a copy is attached. */
bool clients_are_busy(const struct clients *clients);
