/* What the parts of the vsock device share (virtio 1.2, section 5.10). For the device's thread. */
#pragma once

#include "devices/backlog.h"
#include "devices/vsock.h"
#include "virtio/batch.h"

#include <linux/virtio_vsock.h>
#include <sys/un.h>

#define VSOCK_HOST_CID      2
#define VSOCK_HEADER_BYTES  sizeof(struct virtio_vsock_hdr)
#define VSOCK_LINE_BYTES    32
#define VSOCK_RESETS_MAX    (2 * VSOCK_CONNECTIONS_MAX)
#define VSOCK_SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)

enum {
    VSOCK_QUEUE_RX,
    VSOCK_QUEUE_TX,
    VSOCK_QUEUE_EVENT,
    VSOCK_QUEUE_COUNT
};

enum connection_state {
    CONNECTION_FREE,
    CONNECTION_GREETING,     /* The host has connected, and its line is not yet whole. */
    CONNECTION_REQUEST_DUE,  /* The guest is to be asked. */
    CONNECTION_REQUESTED,    /* It has been. */
    CONNECTION_DIALING,      /* The guest has asked, and the host's listener is busy. */
    CONNECTION_RESPONSE_DUE, /* The listener has taken it. */
    CONNECTION_OPEN,
    CONNECTION_DRAINING, /* The guest is done with it, and the host has bytes still to read. */
};

struct connection {
    struct virtio_watch socket;
    enum connection_state state;
    uint32_t host_port, guest_port;
    uint64_t deadline_ns, redial_ns; /* Of the handshake. */

    /* From the guest. The counts wrap. */
    struct backlog backlog;
    uint32_t received_bytes;
    uint32_t credited_bytes; /* How many of them the guest has been told were passed on. */
    bool credit_requested;
    uint32_t guest_shutdown, guest_shutdown_passed;

    /* To the guest. */
    uint32_t sent_bytes, guest_consumed_bytes, guest_window_bytes;
    uint32_t host_shutdown, host_shutdown_told;
    char line[VSOCK_LINE_BYTES]; /* The host's line, and later the data that came with it. */
    uint32_t line_bytes;
};

struct connection_set {
    uint64_t words[VSOCK_CONNECTIONS_MAX / 64];
    unsigned count;
};

/* Where a packet to the guest goes. */
struct vsock_route {
    uint64_t guest_cid, host_cid;
    uint32_t guest_port, host_port;
    uint16_t type;
};

struct vsock {
    struct virtio_device device;
    uint64_t cid;
    struct sockaddr_un address;
    struct virtio_watch listener;
    bool out_of_descriptors;
    uint32_t ports_used;

    /* After a load: see serve_events(). */
    bool event_due, event_unseen;
    uint16_t event_seen_at;

    unsigned slots_used; /* No connection lies at or past this one. */
    struct connection_set host_ready, guest_ready, handshaking;
    unsigned next_to_serve;
    unsigned first_reset, reset_count;

    struct vsock_memory {
        struct virtq_chain chain;
        struct virtq_batch batch;
        struct iovec payload[VIRTQ_BATCH_PARTS_MAX];
        struct vsock_route resets[VSOCK_RESETS_MAX];
        struct connection connections[VSOCK_CONNECTIONS_MAX];
        uint8_t backlogs[VSOCK_CONNECTIONS_MAX][VSOCK_WINDOW_BYTES];
    } *memory;
};

/* connection_table.c */

void set_add(struct vsock *vsock, struct connection_set *set, const struct connection *connection);
void set_remove(struct vsock *vsock, struct connection_set *set,
                const struct connection *connection);
/* The first member at or after *slot, which is moved past it; or NULL. */
struct connection *set_next(struct vsock *vsock, const struct connection_set *set, unsigned *slot);

/* Takes over `fd` and starts the handshake's clock. NULL if the table is full. */
struct connection *connection_create(struct vsock *vsock, int fd, enum connection_state state);
/* Among those that the guest knows of, or is about to. */
struct connection *connection_find(struct vsock *vsock, uint32_t host_port, uint32_t guest_port);
struct vsock_route connection_route(const struct vsock *vsock, const struct connection *connection);
void connection_open(struct vsock *vsock, struct connection *connection);
/* Forgets the guest's end. The host's is closed once it has every byte that the guest sent. */
void connection_close(struct vsock *vsock, struct connection *connection);
/* The same, and tells the guest. */
void connection_reset(struct vsock *vsock, struct connection *connection);
void vsock_queue_reset(struct vsock *vsock, struct vsock_route route);

/* host_side.c */

void vsock_accept(struct vsock *vsock);
void vsock_serve_host(struct vsock *vsock);
void vsock_serve_handshakes(struct vsock *vsock);
/* A connection for vsock_serve_handshakes() to dial, or NULL if there is no room for it. */
struct connection *vsock_dial(struct vsock *vsock, uint32_t host_port, uint32_t guest_port);
/* The guest has taken the host's connection. */
void vsock_confirm(struct vsock *vsock, struct connection *connection);
/* Passes on `bytes`, if not NULL, and what else the guest has sent. May close the connection. */
void vsock_forward(struct vsock *vsock, struct connection *connection, struct iov_list *bytes);

/* from_guest.c and to_guest.c */

void vsock_serve_tx(struct vsock *vsock);
void vsock_serve_rx(struct vsock *vsock);
