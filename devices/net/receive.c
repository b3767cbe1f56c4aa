/* Frames on their way to the guest. */
#include "devices/net/net_internal.h"

#include <endian.h>

enum receive_progress {
    MORE,          /* A frame was delivered or dropped. */
    NEEDS_BUFFERS, /* Or tokens. */
    NEEDS_LINK,
};

static enum receive_progress drop(struct net *net)
{
    virtio_count(&net->device.counters.errors, 1);
    return MORE;
}

/* A frame that was queued under earlier features may need more than the driver now knows. */
static bool suits_driver(const struct virtio_device *device, struct virtio_net_hdr_v1 *header)
{
    if (!virtio_has(device, VIRTIO_NET_F_GUEST_CSUM)) {
        header->flags &= ~VIRTIO_NET_HDR_F_DATA_VALID;
        return header->flags == 0 && header->gso_type == VIRTIO_NET_HDR_GSO_NONE;
    }
    return header->gso_type == VIRTIO_NET_HDR_GSO_NONE ||
           (header->gso_type == VIRTIO_NET_HDR_GSO_TCPV4 &&
            virtio_has(device, VIRTIO_NET_F_GUEST_TSO4)) ||
           (header->gso_type == VIRTIO_NET_HDR_GSO_TCPV6 &&
            virtio_has(device, VIRTIO_NET_F_GUEST_TSO6));
}

/* Hands over the frame that lies in the batch, after the place for its header. */
static enum receive_progress deliver(struct net *net, struct virtio_net_hdr_v1 header,
                                     size_t length)
{
    struct virtq_batch *batch = &net->memory->batch;
    size_t left = NET_HEADER_BYTES + length;

    if (length < ETH_HLEN || length > NET_FRAME_MAX_BYTES || !suits_driver(&net->device, &header))
        return drop(net);

    header.num_buffers = 0;
    for (size_t covered = 0; covered < left; header.num_buffers++)
        covered += batch->buffers[batch->first + header.num_buffers].size_bytes;
    iov_write(&batch->room, 0, &header, sizeof(header));
    while (left > 0) {
        uint32_t written = min_u64(left, batch->buffers[batch->first].size_bytes);

        virtq_batch_complete(batch, written);
        left -= written;
    }
    virtq_publish(batch->queue);
    virtio_count_in(&net->device, length);
    limiter_charge(&net->rx_limiter, &net->device, 1, length);
    return MORE;
}

/* Takes buffers for a frame, and gives its room in them. False if waiting may bring more. */
static bool make_room(struct net *net, size_t length, uint64_t *room_bytes)
{
    struct virtq_batch *batch = &net->memory->batch;
    bool merging = virtio_has(&net->device, VIRTIO_NET_F_MRG_RXBUF);
    bool filled = virtq_batch_fill(batch, merging ? NET_HEADER_BYTES + length : 1);

    *room_bytes = 0;
    if (batch->room.size_bytes > 0)
        *room_bytes = (merging ? batch->room.size_bytes : batch->buffers[batch->first].size_bytes) -
                      NET_HEADER_BYTES;
    return filled;
}

/* Copies the frame that lies in `incoming` after `offset` bytes. */
static enum receive_progress deliver_incoming(struct net *net, size_t offset, size_t length)
{
    struct iovec parts[2];
    struct iov_list frame = backlog_content(&net->incoming, parts);
    uint64_t room_bytes;

    if (!make_room(net, length, &room_bytes))
        return NEEDS_BUFFERS;
    backlog_drop(&net->incoming, offset + length);
    if (length > room_bytes)
        return drop(net);

    iov_skip(&frame, offset);
    iov_truncate(&frame, length);
    iov_copy(&net->memory->batch.room, NET_HEADER_BYTES, &frame);
    return deliver(net, net->incoming_header, length);
}

static enum receive_progress receive_from_tap(struct net *net)
{
    /* A tap cuts a frame short without saying so: one more byte shows that it did not. */
    const size_t most_bytes = NET_FRAME_MAX_BYTES + 1;
    struct iov_list room = {.parts = net->memory->parts};
    uint64_t room_bytes;

    if (net->incoming.used_bytes > 0)
        return deliver_incoming(net, 0, net->incoming.used_bytes);
    if (!(net->link.ready & EPOLLIN))
        return NEEDS_LINK;

    make_room(net, most_bytes, &room_bytes);
    bool in_place = room_bytes >= most_bytes;
    iov_append(&room, &net->incoming_header, net->tap_header_bytes);
    if (in_place)
        iov_append_range(&room, &net->memory->batch.room, NET_HEADER_BYTES, most_bytes);
    else
        iov_append(&room, net->incoming.data, most_bytes);

    ssize_t count = readv(net->link.fd, room.parts, (int)room.count);
    if (count <= (ssize_t)net->tap_header_bytes) {
        int error = count < 0 ? errno : EINVAL;

        /* EINVAL is for one frame. After any other error, wait until the tap has news. */
        if (error != EINVAL || count == 0)
            net->link.ready &= ~EPOLLIN;
        return error == EAGAIN ? NEEDS_LINK : drop(net);
    }
    if (in_place)
        return deliver(net, net->incoming_header, count - net->tap_header_bytes);
    net->incoming.used_bytes = count - net->tap_header_bytes;
    return MORE;
}

static enum receive_progress receive_from_stream(struct net *net)
{
    struct iovec parts[2];
    struct iov_list content = backlog_content(&net->incoming, parts);
    uint32_t prefix;

    if (iov_read(&content, 0, &prefix, sizeof(prefix)) == sizeof(prefix)) {
        size_t length = be32toh(prefix);

        if (length <= content.size_bytes - sizeof(prefix))
            return deliver_incoming(net, sizeof(prefix), length);
        /* Nothing that follows a length like this can be trusted to be a frame. */
        if (length > NET_BACKLOG_BYTES - sizeof(prefix) && !net->stream_ended) {
            net->stream_ended = true;
            return drop(net);
        }
    }
    if (net->stream_ended)
        return NEEDS_BUFFERS;

    ssize_t count = backlog_receive(&net->incoming, &net->link);
    net->stream_ended = count < 0;
    return count != 0 ? MORE : NEEDS_LINK;
}

bool net_receive(struct net *net)
{
    struct virtq_batch *batch = &net->memory->batch;
    enum receive_progress progress = MORE;

    batch->queue = &net->device.queues[NET_QUEUE_RX];
    batch->least_bytes = NET_HEADER_BYTES;
    for (unsigned turn = 0; turn < VIRTIO_TURN_BUDGET && progress == MORE; turn++) {
        bool has_news = (net->link.ready & EPOLLIN) || net->incoming.used_bytes > 0;

        if (!virtq_batch_fill(batch, 1) ||
            (has_news && !limiter_admits(&net->rx_limiter, &net->device)))
            progress = NEEDS_BUFFERS;
        else
            progress = net->is_stream ? receive_from_stream(net) : receive_from_tap(net);
    }
    if (progress == MORE)
        virtio_work_again(&net->device);
    return progress != NEEDS_BUFFERS;
}
