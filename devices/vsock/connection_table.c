/* The table of connections, and how they end. */
#include "devices/vsock/vsock_internal.h"

static unsigned slot_of(const struct vsock *vsock, const struct connection *connection)
{
    return connection - vsock->memory->connections;
}

void set_add(struct vsock *vsock, struct connection_set *set, const struct connection *connection)
{
    unsigned slot = slot_of(vsock, connection);

    set->count += !(set->words[slot / 64] & BIT(slot % 64));
    set->words[slot / 64] |= BIT(slot % 64);
}

void set_remove(struct vsock *vsock, struct connection_set *set,
                const struct connection *connection)
{
    unsigned slot = slot_of(vsock, connection);

    set->count -= !!(set->words[slot / 64] & BIT(slot % 64));
    set->words[slot / 64] &= ~BIT(slot % 64);
}

struct connection *set_next(struct vsock *vsock, const struct connection_set *set, unsigned *slot)
{
    while (set->count > 0 && *slot < vsock->slots_used) {
        uint64_t later = set->words[*slot / 64] >> (*slot % 64);

        if (later) {
            *slot += __builtin_ctzll(later) + 1;
            return &vsock->memory->connections[*slot - 1];
        }
        *slot = align_up(*slot + 1, 64);
    }
    return NULL;
}

struct connection *connection_create(struct vsock *vsock, int fd, enum connection_state state)
{
    unsigned slot = 0;

    /* The lowest slot, whose memory has most likely been touched before. */
    while (slot < vsock->slots_used && vsock->memory->connections[slot].state != CONNECTION_FREE)
        slot++;
    if (slot == VSOCK_CONNECTIONS_MAX) {
        close(fd);
        return NULL;
    }

    struct connection *connection = &vsock->memory->connections[slot];
    *connection = (struct connection){
        .socket.fd = fd,
        .deadline_ns = virtio_now_ns(&vsock->device) + VSOCK_HANDSHAKE_NS,
        .backlog = {vsock->memory->backlogs[slot], VSOCK_WINDOW_BYTES},
    };
    if (virtio_watch_add(&vsock->device, &connection->socket, EPOLLIN) < 0) {
        close(fd);
        return NULL;
    }
    connection->state = state;
    vsock->slots_used = max_u64(vsock->slots_used, slot + 1);
    set_add(vsock, &vsock->handshaking, connection);
    set_add(vsock, &vsock->host_ready, connection);
    return connection;
}

struct connection *connection_find(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    for (unsigned slot = 0; slot < vsock->slots_used; slot++) {
        struct connection *connection = &vsock->memory->connections[slot];

        if (connection->host_port == host_port && connection->guest_port == guest_port &&
            connection->state >= CONNECTION_REQUEST_DUE && connection->state <= CONNECTION_OPEN)
            return connection;
    }
    return NULL;
}

struct vsock_route connection_route(const struct vsock *vsock, const struct connection *connection)
{
    return (struct vsock_route){vsock->cid, VSOCK_HOST_CID, connection->guest_port,
                                connection->host_port, VIRTIO_VSOCK_TYPE_STREAM};
}

void connection_open(struct vsock *vsock, struct connection *connection)
{
    connection->state = CONNECTION_OPEN;
    set_remove(vsock, &vsock->handshaking, connection);
    set_add(vsock, &vsock->guest_ready, connection);
    /* The host may have hung up during the handshake. */
    if (connection->socket.ready & EPOLLHUP)
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
}

void connection_close(struct vsock *vsock, struct connection *connection)
{
    set_remove(vsock, &vsock->handshaking, connection);
    set_remove(vsock, &vsock->guest_ready, connection);
    if (connection->backlog.used_bytes > 0) {
        connection->state = CONNECTION_DRAINING;
        connection->guest_shutdown = VSOCK_SHUTDOWN_BOTH;
        set_add(vsock, &vsock->host_ready, connection);
        return;
    }

    set_remove(vsock, &vsock->host_ready, connection);
    close_fd(&connection->socket.fd);
    connection->state = CONNECTION_FREE;
    while (vsock->slots_used > 0 &&
           vsock->memory->connections[vsock->slots_used - 1].state == CONNECTION_FREE)
        vsock->slots_used--;
    if (vsock->out_of_descriptors) {
        vsock->out_of_descriptors = false;
        vsock->listener.ready |= EPOLLIN;
        virtio_work_again(&vsock->device);
    }
}

void connection_reset(struct vsock *vsock, struct connection *connection)
{
    if (connection->state >= CONNECTION_REQUESTED)
        vsock_queue_reset(vsock, connection_route(vsock, connection));
    connection_close(vsock, connection);
}

/* To stop taking packets instead would deadlock with a guest that does the same. */
void vsock_queue_reset(struct vsock *vsock, struct vsock_route route)
{
    if (vsock->reset_count == VSOCK_RESETS_MAX) {
        virtio_count(&vsock->device.counters.dropped, 1);
        return;
    }
    if (vsock->reset_count == 0)
        vsock->first_reset = 0;
    vsock->memory->resets[(vsock->first_reset + vsock->reset_count++) % VSOCK_RESETS_MAX] = route;
}
