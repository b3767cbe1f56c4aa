/* The packets that the guest receives. Connections take turns, one read each. */
#include "devices/vsock/vsock_internal.h"

#include <string.h>

/* The most that Linux takes in one packet, and so the most that one read fetches. */
#define READ_MAX_BYTES (64 * KIB)

/* Completes the batch's first buffer, whose payload is in place. */
static void send_packet(struct vsock *vsock, struct vsock_route route,
                        struct virtio_vsock_hdr header)
{
    struct virtq_batch *batch = &vsock->memory->batch;

    header.src_cid = route.host_cid;
    header.dst_cid = route.guest_cid;
    header.src_port = route.host_port;
    header.dst_port = route.guest_port;
    header.type = route.type;
    iov_write(&batch->room, 0, &header, sizeof(header));
    virtq_batch_complete(batch, sizeof(header) + header.len);
    virtio_count_in(&vsock->device, header.len);
}

static uint32_t forwarded_bytes(const struct connection *connection)
{
    return connection->received_bytes - connection->backlog.used_bytes;
}

/* Every packet also brings the guest's credit up to date. */
static void send_on(struct vsock *vsock, struct connection *connection, uint16_t op,
                    uint32_t length)
{
    connection->credited_bytes = forwarded_bytes(connection);
    connection->credit_requested = false;
    connection->sent_bytes += length;
    send_packet(vsock, connection_route(vsock, connection),
                (struct virtio_vsock_hdr){
                    .op = op,
                    .len = length,
                    .flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? connection->host_shutdown : 0,
                    .buf_alloc = VSOCK_WINDOW_BYTES,
                    .fwd_cnt = connection->credited_bytes,
                });
}

/* Linux sends no more ahead than its own buffer holds, so the smaller window counts. */
static bool credit_is_due(const struct connection *connection)
{
    uint32_t untold = forwarded_bytes(connection) - connection->credited_bytes;

    return connection->credit_requested ||
           untold > min_u64(VSOCK_WINDOW_BYTES, connection->guest_window_bytes) / 4;
}

/* How much may be read from the host now. */
static uint32_t readable_bytes(const struct connection *connection)
{
    uint32_t unconsumed = connection->sent_bytes - connection->guest_consumed_bytes;

    if ((connection->host_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND) ||
        (connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV) ||
        (connection->line_bytes == 0 && !(connection->socket.ready & EPOLLIN)) ||
        unconsumed >= connection->guest_window_bytes)
        return 0;
    return min_u64(connection->guest_window_bytes - unconsumed, READ_MAX_BYTES);
}

/* The batch's buffers, without the place of each one's header. */
static struct iov_list payload_room(struct vsock *vsock, uint32_t length)
{
    struct virtq_batch *batch = &vsock->memory->batch;
    struct iov_list room = {.parts = vsock->memory->payload};
    uint64_t offset = 0;

    virtq_batch_fill(batch, length + VSOCK_HEADER_BYTES);
    for (unsigned i = batch->first; i < batch->end && room.size_bytes < length; i++) {
        uint32_t size_bytes = batch->buffers[i].size_bytes;

        iov_append_range(&room, &batch->room, offset + VSOCK_HEADER_BYTES,
                         min_u64(size_bytes - VSOCK_HEADER_BYTES, length - room.size_bytes));
        offset += size_bytes;
    }
    return room;
}

static ssize_t read_from_host(struct connection *connection, const struct iov_list *room)
{
    if (connection->line_bytes == 0)
        return stream_read(&connection->socket, room);

    size_t count = iov_write(room, 0, connection->line, connection->line_bytes);
    connection->line_bytes -= count;
    memmove(connection->line, connection->line + count, connection->line_bytes);
    return (ssize_t)count;
}

/* Returns whether anything was sent. */
static bool send_data(struct vsock *vsock, struct connection *connection, uint32_t most_bytes)
{
    const struct virtq_batch *batch = &vsock->memory->batch;
    struct iov_list room = payload_room(vsock, most_bytes);
    ssize_t count = read_from_host(connection, &room);

    if (count < 0)
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_SEND;
    for (ssize_t left = count; left > 0;) {
        uint32_t length =
            min_u64(left, batch->buffers[batch->first].size_bytes - VSOCK_HEADER_BYTES);

        send_on(vsock, connection, VIRTIO_VSOCK_OP_RW, length);
        left -= length;
    }
    return count > 0;
}

static bool send_shutdown(struct vsock *vsock, struct connection *connection)
{
    /* The socket is no longer read, so its end would never be seen. */
    if ((connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV) &&
        (connection->host_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV))
        connection->host_shutdown = VSOCK_SHUTDOWN_BOTH;
    if (connection->host_shutdown == connection->host_shutdown_told)
        return false;

    connection->host_shutdown_told = connection->host_shutdown;
    send_on(vsock, connection, VIRTIO_VSOCK_OP_SHUTDOWN, 0);
    if (connection->host_shutdown == VSOCK_SHUTDOWN_BOTH)
        connection_close(vsock, connection);
    return true;
}

/* The batch holds a buffer. Returns whether the connection may have more to send. */
static bool serve_connection(struct vsock *vsock, struct connection *connection)
{
    if (connection->state == CONNECTION_REQUEST_DUE) {
        send_on(vsock, connection, VIRTIO_VSOCK_OP_REQUEST, 0);
        connection->state = CONNECTION_REQUESTED;
        return false;
    }
    if (connection->state == CONNECTION_RESPONSE_DUE) {
        send_on(vsock, connection, VIRTIO_VSOCK_OP_RESPONSE, 0);
        connection_open(vsock, connection);
        return true;
    }

    uint32_t most_bytes = readable_bytes(connection);
    if ((most_bytes > 0 && send_data(vsock, connection, most_bytes)) ||
        send_shutdown(vsock, connection))
        return true;
    if (credit_is_due(connection))
        send_on(vsock, connection, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
    return false;
}

/* The batch holds a buffer, and something waits for it. */
static void serve_next(struct vsock *vsock)
{
    if (vsock->reset_count > 0) {
        send_packet(vsock, vsock->memory->resets[vsock->first_reset],
                    (struct virtio_vsock_hdr){.op = VIRTIO_VSOCK_OP_RST});
        vsock->first_reset = (vsock->first_reset + 1) % VSOCK_RESETS_MAX;
        vsock->reset_count--;
        return;
    }

    struct connection *connection = set_next(vsock, &vsock->guest_ready, &vsock->next_to_serve);
    if (!connection) {
        vsock->next_to_serve = 0;
        connection = set_next(vsock, &vsock->guest_ready, &vsock->next_to_serve);
    }
    if (!serve_connection(vsock, connection))
        set_remove(vsock, &vsock->guest_ready, connection);
}

void vsock_serve_rx(struct vsock *vsock)
{
    struct virtq_batch *batch = &vsock->memory->batch;

    batch->queue = &vsock->device.queues[VSOCK_QUEUE_RX];
    batch->least_bytes = VSOCK_HEADER_BYTES + 1;
    for (unsigned turn = 0; vsock->reset_count > 0 || vsock->guest_ready.count > 0; turn++) {
        if (turn == VIRTIO_TURN_BUDGET) {
            virtio_work_again(&vsock->device);
            break;
        }
        if (!virtq_batch_fill(batch, 1))
            break;
        serve_next(vsock);
        virtq_publish(batch->queue);
    }
}
