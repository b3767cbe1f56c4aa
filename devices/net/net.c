/* The net device's set-up and its links, and what the control thread asks of it. */
#include "base/unix_socket.h"
#include "devices/net/net_internal.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define OFFLOAD_FEATURES                                                                           \
    (BIT(VIRTIO_NET_F_CSUM) | BIT(VIRTIO_NET_F_HOST_TSO4) | BIT(VIRTIO_NET_F_HOST_TSO6) |          \
     BIT(VIRTIO_NET_F_GUEST_CSUM) | BIT(VIRTIO_NET_F_GUEST_TSO4) | BIT(VIRTIO_NET_F_GUEST_TSO6))

static struct net *net_of(struct virtio_device *device)
{
    return CONTAINER_OF(device, struct net, device);
}

/* Sending comes first: a tap often has the answer by the time that its write returns. */
static void work(struct virtio_device *device)
{
    struct net *net = net_of(device);
    uint32_t events = net_transmit(net) ? EPOLLOUT : 0;

    events |= net_receive(net) ? EPOLLIN : 0;
    virtio_watch_change(device, &net->link, events);
}

/* Tells the tap what the driver can take. Should this fail, what it cannot take is dropped. */
static void start(struct virtio_device *device)
{
    struct net *net = net_of(device);
    unsigned long offloads = 0;

    if (virtio_has(device, VIRTIO_NET_F_GUEST_CSUM))
        offloads = TUN_F_CSUM | (virtio_has(device, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
                   (virtio_has(device, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);
    if (net->tap_header_bytes > 0 && ioctl(net->link.fd, TUNSETOFFLOAD, offloads) < 0)
        virtio_count(&device->counters.errors, 1);
}

static void drain(struct virtio_device *device)
{
    virtq_batch_release(&net_of(device)->memory->batch);
}

static void update(struct virtio_device *device)
{
    limiter_update(&net_of(device)->rx_limiter, device);
    limiter_update(&net_of(device)->tx_limiter, device);
}

static void destroy(struct virtio_device *device)
{
    struct net *net = net_of(device);

    close_fd(&net->link.fd);
    filter_destroy(&net->filter);
    virtio_unmap_buffer(net->memory, sizeof(*net->memory));
}

static const struct virtio_ops net_ops = {
    .device_id = VIRTIO_ID_NET,
    .queue_count = NET_QUEUE_COUNT,
    .work = work,
    .start = start,
    .drain = drain,
    .update = update,
    .destroy = destroy,
};

static int open_tap(const char *name, struct error *err)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    size_t length = strlen(name);

    if (length == 0 || length >= sizeof(request.ifr_name))
        return error_config(err, "\"%.100s\" cannot name a tap; a name has 1 to %zu bytes", name,
                            sizeof(request.ifr_name) - 1);
    memcpy(request.ifr_name, name, length);

    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return error_host(err, "cannot open /dev/net/tun: %m; load the tun module, or use passt");
    int result = ioctl(fd, TUNSETIFF, &request);
    /* The flag must match the way the tap was made. */
    if (result < 0 && errno == EINVAL) {
        request.ifr_flags |= IFF_MULTI_QUEUE;
        result = ioctl(fd, TUNSETIFF, &request);
    }
    if (result < 0 && errno == EBUSY)
        return error_config(err, "tap %s is in use; give each guest its own", name);
    if (result < 0)
        return error_config(err,
                            "cannot attach to tap %s: %m; create it with "
                            "`sudo ip tuntap add %s mode tap user $USER`",
                            name, name);
    return take_fd(&fd);
}

static int configure_tap(struct net *net, struct error *err)
{
    struct ifreq request = {0};
    int header_bytes = NET_HEADER_BYTES;
    int fd = net->link.fd;

    if (ioctl(fd, TUNGETIFF, &request) < 0 || !(request.ifr_flags & IFF_TAP))
        return error_config(err,
                            "that descriptor is not a tap; open one with IFF_TAP and IFF_NO_PI");
    if (!(request.ifr_flags & IFF_VNET_HDR))
        return 0;
    /* A lasting tap keeps the offloads of its last user. */
    if (ioctl(fd, TUNSETVNETHDRSZ, &header_bytes) < 0 || ioctl(fd, TUNSETOFFLOAD, 0UL) < 0)
        return error_host(err, "cannot set up the tap's offloads: %m");
    net->tap_header_bytes = NET_HEADER_BYTES;
    net->device.offered_features |= OFFLOAD_FEATURES;
    return 0;
}

/* A copy, since the jail closes every inherited descriptor. */
static int copy_tap(int fd, struct error *err)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return error_config(err, "descriptor %d is not a tap: %m; pass one that is open", fd);
    return copy;
}

static int open_link(struct net *net, const struct net_config *config, struct error *err)
{
    net->is_stream = config->backend == NET_PASST;
    if (config->backend == NET_TAP_FD)
        net->link.fd = copy_tap(config->fd, err);
    else
        net->link.fd =
            net->is_stream ? unix_connect(config->name, err) : open_tap(config->name, err);
    if (net->link.fd < 0)
        return -1;
    /* A socket splits a write at half of its buffer, whose default size is the host's choice. */
    if (net->is_stream)
        setsockopt(net->link.fd, SOL_SOCKET, SO_SNDBUF, &(int){4 * NET_STREAM_FRAME_MAX_BYTES},
                   sizeof(int));
    else if (configure_tap(net, err) < 0)
        return -1;

    virtio_keep_fd(&net->device, net->link.fd);
    if (fcntl(net->link.fd, F_SETFL, O_NONBLOCK) < 0 ||
        virtio_watch_add(&net->device, &net->link, 0) < 0)
        return error_host(err, "cannot watch the network's link: %m");
    return 0;
}

static int set_up(struct net *net, const struct net_config *config, struct error *err)
{
    net->memory = virtio_map_buffer(sizeof(*net->memory), err);
    if (!net->memory || filter_init(&net->filter, &config->egress, config->mac, err) < 0)
        return -1;
    net->incoming = (struct backlog){net->memory->incoming, NET_BACKLOG_BYTES};
    limiter_init(&net->rx_limiter, &config->rx_limit);
    limiter_init(&net->tx_limiter, &config->tx_limit);
    memcpy(net->device.config, config->mac, NET_MAC_BYTES);
    net->device.offered_features |= BIT(VIRTIO_NET_F_MAC) | BIT(VIRTIO_NET_F_MRG_RXBUF);
    return open_link(net, config, err);
}

struct virtio_device *net_create(const struct net_config *config, const struct virtio_host *host,
                                 struct error *err)
{
    struct net *net = virtio_device_create(sizeof(*net), &net_ops, VIRTIO_ROLE_NET, host, err);

    if (!net)
        return NULL;
    net->link.fd = -1;
    if (set_up(net, config, err) < 0) {
        virtio_device_destroy(&net->device);
        return NULL;
    }
    return &net->device;
}

void net_set_limits(struct virtio_device *device, const struct rate_limit_config *rx,
                    const struct rate_limit_config *tx)
{
    limiter_post(&net_of(device)->rx_limiter, device, rx);
    limiter_post(&net_of(device)->tx_limiter, device, tx);
}

bool net_take_refusal(struct virtio_device *device, struct egress_refusal *refusal)
{
    struct net *net = net_of(device);

    pthread_mutex_lock(&device->lock);
    bool found = net->refusal_count > 0;
    if (found) {
        *refusal = net->refusals[0];
        memmove(net->refusals, net->refusals + 1, --net->refusal_count * sizeof(*refusal));
    }
    pthread_mutex_unlock(&device->lock);
    return found;
}
