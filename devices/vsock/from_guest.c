/* The packets that the guest sends. One that breaks the protocol resets its connection. */
#include "devices/vsock/vsock_internal.h"

static bool take_data(struct vsock *vsock, struct connection *connection, uint32_t length,
                      struct iov_list *payload)
{
    uint32_t credit =
        VSOCK_WINDOW_BYTES - (connection->received_bytes - connection->credited_bytes);

    if (length > payload->size_bytes || length > credit ||
        (connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND))
        return false;
    iov_truncate(payload, length);
    connection->received_bytes += length;
    virtio_count(&vsock->device.counters.bytes_out, length);
    vsock_forward(vsock, connection, payload);
    return true;
}

static void take_shutdown(struct vsock *vsock, struct connection *connection, uint32_t flags)
{
    connection->guest_shutdown |= flags & VSOCK_SHUTDOWN_BOTH;
    /* A reset is also the last word of a clean close (section 5.10.6.5). */
    if (connection->guest_shutdown == VSOCK_SHUTDOWN_BOTH)
        connection_reset(vsock, connection);
    else
        vsock_forward(vsock, connection, NULL);
}

static void take_credit(struct connection *connection, const struct virtio_vsock_hdr *header)
{
    connection->guest_window_bytes = header->buf_alloc;
    connection->guest_consumed_bytes = header->fwd_cnt;
}

/* Returns whether the packet was in order. */
static bool take_for_connection(struct vsock *vsock, struct connection *connection,
                                const struct virtio_vsock_hdr *header, struct iov_list *payload)
{
    take_credit(connection, header);
    if (connection->state == CONNECTION_REQUESTED && header->op == VIRTIO_VSOCK_OP_RESPONSE) {
        vsock_confirm(vsock, connection);
        return true;
    }
    if (connection->state != CONNECTION_OPEN)
        return false;

    set_add(vsock, &vsock->guest_ready, connection);
    switch (header->op) {
    case VIRTIO_VSOCK_OP_RW:
        return take_data(vsock, connection, header->len, payload);
    case VIRTIO_VSOCK_OP_SHUTDOWN:
        take_shutdown(vsock, connection, header->flags);
        return true;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
        connection->credit_requested = true;
        return true;
    case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
        return true;
    default:
        return false;
    }
}

static void take_packet(struct vsock *vsock, const struct virtio_vsock_hdr *header,
                        struct iov_list *payload)
{
    struct connection *connection = connection_find(vsock, header->dst_port, header->src_port);
    bool addressed = header->src_cid == vsock->cid && header->dst_cid == VSOCK_HOST_CID &&
                     header->type == VIRTIO_VSOCK_TYPE_STREAM;

    /* A reset is never answered. */
    if (header->op == VIRTIO_VSOCK_OP_RST) {
        if (addressed && connection)
            connection_close(vsock, connection);
        return;
    }
    if (addressed && connection) {
        if (take_for_connection(vsock, connection, header, payload))
            return;
        connection_close(vsock, connection);
    } else if (addressed && header->op == VIRTIO_VSOCK_OP_REQUEST) {
        connection = vsock_dial(vsock, header->dst_port, header->src_port);
        if (connection) {
            take_credit(connection, header);
            return;
        }
    }

    /* Packets that cross with a close are ordinary. */
    if (connection || !addressed || header->op == VIRTIO_VSOCK_OP_REQUEST)
        virtio_count(&vsock->device.counters.errors, 1);
    vsock_queue_reset(vsock,
                      (struct vsock_route){header->src_cid, header->dst_cid, header->src_port,
                                           header->dst_port, header->type});
}

void vsock_serve_tx(struct vsock *vsock)
{
    struct virtio_device *device = &vsock->device;
    struct virtq *queue = &device->queues[VSOCK_QUEUE_TX];
    struct virtq_chain *chain = &vsock->memory->chain;

    for (unsigned turn = 0; turn < VIRTIO_TURN_BUDGET; turn++) {
        struct virtio_vsock_hdr header;

        if (!virtq_pop(queue, VIRTQ_FROM_GUEST, chain))
            return;
        if (iov_read(&chain->readable, 0, &header, sizeof(header)) == sizeof(header)) {
            iov_skip(&chain->readable, sizeof(header));
            virtio_count(&device->counters.requests_out, 1);
            take_packet(vsock, &header, &chain->readable);
        } else {
            virtio_count(&device->counters.errors, 1);
        }
        virtq_push(queue, chain->head, 0);
    }
    virtio_work_again(device);
}
