/*
 * Frames into the tap "tap0", which is up. They are for another MAC, so the host drops them at its
 * first look: nothing but the tap's own cost hides the device's.
 */
#include "devices/net/net_internal.h"
#include "tests/bench/io/native.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#define TAP_NAME      "tap0"
#define SEGMENT_BYTES 1460
#define SEGMENTS_MAX  44
/* About what a TCP sender has under way. */
#define IN_FLIGHT_BYTES MIB

struct PACKED headers {
    struct virtio_net_hdr_v1 offload;
    struct ethhdr ethernet;
    struct iphdr ip;
    struct tcphdr tcp;
};

struct frames {
    uint8_t *buffers[VIRTQ_SIZE_MAX];
    unsigned count;
    uint32_t size_bytes;
};

static struct frames make_frames(unsigned segments)
{
    struct frames frames = {.size_bytes = sizeof(struct headers) + segments * SEGMENT_BYTES};
    struct headers headers = {
        .offload = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                    .gso_type = segments > 1 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_NONE,
                    .hdr_len = segments > 1 ? sizeof(headers) - NET_HEADER_BYTES : 0,
                    .gso_size = segments > 1 ? SEGMENT_BYTES : 0,
                    .csum_start = ETH_HLEN + sizeof(struct iphdr),
                    .csum_offset = offsetof(struct tcphdr, check)},
        .ethernet = {{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}, htons(ETH_P_IP)},
        .ip = {.version = 4,
               .ihl = 5,
               .tot_len = htons(frames.size_bytes - NET_HEADER_BYTES - ETH_HLEN),
               .protocol = IPPROTO_TCP},
        .tcp.doff = 5,
    };

    frames.count = min_u64(VIRTQ_SIZE_MAX, IN_FLIGHT_BYTES / frames.size_bytes);
    for (unsigned i = 0; i < frames.count; i++) {
        frames.buffers[i] = memset(guest_alloc(frames.size_bytes, 64), 1, frames.size_bytes);
        memcpy(frames.buffers[i], &headers, sizeof(headers));
    }
    return frames;
}

static uint64_t send_through_device(struct frames frames)
{
    struct net_config config = {NET_TAP_NAME, TAP_NAME};
    struct error error;
    uint64_t count = 0;

    native_start(net_create(&config, &guest.host, &error), JAIL_NET, &error);
    driver_offer_room(NET_QUEUE_RX, VIRTQ_SIZE_MAX, NET_HEADER_BYTES + ETH_FRAME_LEN);
    native_begin();
    for (unsigned i = 0; i < frames.count; i++)
        driver_offer_one(NET_QUEUE_TX, frames.buffers[i], frames.size_bytes, false);
    for (; !native_is_over(); count++)
        driver_offer_again(NET_QUEUE_TX, driver_wait_used(NET_QUEUE_TX).head);
    return count;
}

static uint64_t write_to_tap(struct frames frames)
{
    struct ifreq request = {.ifr_name = TAP_NAME, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    int fd = open("/dev/net/tun", O_RDWR);
    uint64_t count = 0;

    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 ||
        ioctl(fd, TUNSETVNETHDRSZ, &(int){NET_HEADER_BYTES}) < 0)
        err(1, "cannot attach to " TAP_NAME);
    for (native_begin(); !native_is_over(); count++) {
        if (syscall(SYS_write, fd, frames.buffers[count % frames.count], frames.size_bytes) < 0)
            err(1, "write");
    }
    return count;
}

uint64_t net_frames(void)
{
    return send_through_device(make_frames(1));
}

uint64_t net_segments(void)
{
    return send_through_device(make_frames(SEGMENTS_MAX));
}

uint64_t tap_frames(void)
{
    return write_to_tap(make_frames(1));
}

uint64_t tap_segments(void)
{
    return write_to_tap(make_frames(SEGMENTS_MAX));
}
