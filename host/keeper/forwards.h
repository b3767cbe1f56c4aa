/* --forward and --publish: listens on the host or for the guest, and hands on to the relay. */
#pragma once

#include "host/common/settings.h"
#include "host/keeper/life.h"
#include "host/keeper/record.h"
#include "host/keeper/relay_process.h"

#include <jansson.h>

/* What becomes of a connection from the host. */
enum forward_mode {
    FORWARD_HOLD, /* It stays in the listener's queue. */
    FORWARD_WAKE, /* Likewise, and the guest is woken. */
    FORWARD_PASS,
};

struct forward;

struct forwards {
    struct reactor *reactor;
    struct life *life;
    void (*eased)(struct forwards *forwards); /* A connection has ended. */
    struct forward *items;
    size_t count;
    enum forward_mode mode;
    struct life_request wake;
    struct forward *waker; /* Whose connection `wake` is for; NULL unless that is under way. */
    struct relay_process relay;
    struct event_record *record;
};

void forwards_init(struct forwards *forwards, struct reactor *reactor, struct life *life,
                   struct event_record *record, void (*eased)(struct forwards *forwards));
/* Opens the listeners on the host: all, or none. */
int forwards_open(struct forwards *forwards, const struct settings *settings, struct error *err);
/* Those that lead from a TCP port to a TCP port, as `thimble ls --json` has them. */
json_t *forwards_describe_ports(const struct forwards *forwards);
void forwards_set_mode(struct forwards *forwards, enum forward_mode mode);
/* Closes the listeners. Connections that are open go on until the keeper ends. */
void forwards_close(struct forwards *forwards);

/* Opens the listeners for the guest's connections, in each new directory of the monitor. */
int forwards_listen_for_guest(struct forwards *forwards, struct error *err);
/* Adds a LISTEN for each of those. Returns how many. */
size_t forwards_add_requests(const struct forwards *forwards, struct wire_buffer *requests);
