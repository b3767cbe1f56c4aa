/* Frames on their way from the guest. */
#include "base/sync.h"
#include "devices/net/net_internal.h"

#include <endian.h>

/* A turn ends in an interrupt, so after a short one the guest refills while the device goes on. */
#define TURN_BUDGET_BYTES (512 * KIB)

/* Counts every one, and reports at most NET_REFUSALS_MAX a second of what programs sent. */
static void report_refusal(struct net *net, const char *reason, const struct packet *packet)
{
    struct virtio_device *device = &net->device;
    uint64_t now_ns = virtio_now_ns(device);

    virtio_count(&device->counters.dropped, 1);
    if (now_ns - net->refusals_since_ns >= NS_PER_S) {
        net->refusals_since_ns = now_ns;
        net->refusals_offered = 0;
    }
    if (packet->upkeep || net->refusals_offered == NET_REFUSALS_MAX)
        return;
    net->refusals_offered++;

    struct egress_refusal refusal = {
        .reason = reason, .port = packet->port, .protocol = packet->datagram.protocol};
    if (packet->has_destination)
        address_format(packet->datagram.destination, refusal.destination);
    pthread_mutex_lock(&device->lock);
    if (net->refusal_count < NET_REFUSALS_MAX)
        net->refusals[net->refusal_count++] = refusal;
    pthread_mutex_unlock(&device->lock);
    event_signal(device->host->control_fd);
}

/* Section 5.1.6.2. Clears the fields that mean nothing. */
static bool offload_is_sound(const struct virtio_device *device, struct virtio_net_hdr_v1 *header,
                             size_t length)
{
    header->flags &= VIRTIO_NET_HDR_F_NEEDS_CSUM;
    header->num_buffers = 0;
    if (header->flags == 0)
        header->csum_start = header->csum_offset = 0;
    else if (!virtio_has(device, VIRTIO_NET_F_CSUM) ||
             !range_fits((size_t)header->csum_start + header->csum_offset, 2, length))
        return false;

    if (header->gso_type == VIRTIO_NET_HDR_GSO_NONE) {
        header->hdr_len = header->gso_size = 0;
        return true;
    }
    /* Only a hint, which a device must not rely on; a tap refuses one past the frame's end. */
    if (header->hdr_len > length)
        header->hdr_len = 0;
    return header->flags != 0 && header->gso_size > 0 &&
           ((header->gso_type == VIRTIO_NET_HDR_GSO_TCPV4 &&
             virtio_has(device, VIRTIO_NET_F_HOST_TSO4)) ||
            (header->gso_type == VIRTIO_NET_HDR_GSO_TCPV6 &&
             virtio_has(device, VIRTIO_NET_F_HOST_TSO6)));
}

/* Returns 0 or an errno. */
static int write_frame(struct net *net, const struct iov_list *frame)
{
    if (net->stream_torn)
        return EPIPE;

    uint8_t *copy = net->memory->small_frame;
    ssize_t count = frame->size_bytes <= NET_SMALL_FRAME_BYTES
                        ? write(net->link.fd, copy, iov_read(frame, 0, copy, frame->size_bytes))
                        : writev(net->link.fd, frame->parts, (int)frame->count);
    if (count < 0 && errno == EAGAIN)
        net->link.ready &= ~EPOLLOUT;
    if (count < 0)
        return errno;
    net->stream_torn = net->is_stream && (uint64_t)count < frame->size_bytes;
    return net->stream_torn ? EPIPE : 0;
}

static const char *judge(struct net *net, struct frame_copy *copy, size_t length,
                         struct packet *packet)
{
    if (!net->filter.config.enabled)
        return NULL;

    const char *refusal = filter_judge(&net->filter, copy, length, packet);
    /* It would take a later fragment's payload for a header, with ports of the guest's choice. */
    return !refusal && net->is_stream && packet->fragment ? "passt does not reassemble fragments"
                                                          : refusal;
}

/* Returns 0 if the frame was sent or refused by the filter, or an errno. */
static int send_frame(struct net *net, const struct iov_list *buffer)
{
    struct frame_copy copy = {0};
    struct packet packet;
    uint64_t most_bytes = net->is_stream ? NET_STREAM_FRAME_MAX_BYTES : NET_FRAME_MAX_BYTES;

    if (buffer->size_bytes < NET_HEADER_BYTES + ETH_HLEN ||
        buffer->size_bytes > NET_HEADER_BYTES + most_bytes)
        return EMSGSIZE;

    size_t length = buffer->size_bytes - NET_HEADER_BYTES;
    size_t copied =
        iov_read(buffer, 0, &copy, net->filter.config.enabled ? sizeof(copy) : NET_HEADER_BYTES);
    if (!offload_is_sound(&net->device, &copy.offload, length))
        return EINVAL;
    const char *refusal = judge(net, &copy, length, &packet);
    if (refusal) {
        report_refusal(net, refusal, &packet);
        return 0;
    }

    /* What was judged is what is sent, whatever the guest has written since. */
    struct iov_list frame = {.parts = net->memory->parts};
    uint32_t prefix = htobe32(length);
    if (net->is_stream)
        iov_append(&frame, &prefix, sizeof(prefix));
    else
        iov_append(&frame, &copy.offload, net->tap_header_bytes);
    iov_append(&frame, copy.bytes, copied - NET_HEADER_BYTES);
    iov_append_range(&frame, buffer, copied, length);

    int error = write_frame(net, &frame);
    if (error == 0)
        virtio_count_out(&net->device, length);
    return error;
}

/* Returns whether a chain was completed. */
static bool transmit_next(struct net *net)
{
    struct virtio_device *device = &net->device;
    struct virtq *queue = &device->queues[NET_QUEUE_TX];
    struct virtq_chain *chain = &net->memory->chain;

    if (!(net->link.ready & EPOLLOUT) || !virtq_pop(queue, VIRTQ_FROM_GUEST, chain))
        return false;

    int error =
        limiter_admits(&net->tx_limiter, device) ? send_frame(net, &chain->readable) : EAGAIN;
    if (error == EAGAIN) {
        virtq_unpop(queue, chain->head);
        return false;
    }
    if (error != 0)
        virtio_count(&device->counters.errors, 1);
    limiter_charge(&net->tx_limiter, device, 1,
                   error == 0 ? chain->readable.size_bytes - NET_HEADER_BYTES : 0);
    virtq_complete(queue, chain->head, 0);
    return true;
}

bool net_transmit(struct net *net)
{
    const _Atomic uint64_t *sent_bytes = &net->device.counters.bytes_out;
    uint64_t until_bytes = *sent_bytes + TURN_BUDGET_BYTES;

    for (unsigned turn = 1; transmit_next(net); turn++) {
        if (turn == VIRTIO_TURN_BUDGET || *sent_bytes >= until_bytes) {
            virtio_work_again(&net->device);
            break;
        }
    }
    virtq_publish(&net->device.queues[NET_QUEUE_TX]);
    return !(net->link.ready & EPOLLOUT);
}
