#include "fuzz/devices/policy.h"

#include "fuzz/devices/input.h"

#include <assert.h>
#include <string.h>

static struct frame well_formed_frame(void)
{
    static const char *const ipv6[] = {"2001:db8::1", GUEST_IPV6, "ff02::1", "::", "64:ff9b::1"};
    static const char *const any[] = {"192.0.2.1", "198.51.100.1", "2001:db8::1", "fd00::1"};
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6};
    const char *destination = any[input_choice(ARRAY_SIZE(any))];
    uint8_t protocol = protocols[input_choice(ARRAY_SIZE(protocols))];
    const char *addresses[3];

    switch (input_choice(4)) {
    case 0:
        return ip_frame(destination, protocol, 443);
    case 1:
        return fragment_frame(destination, protocol, 443, 8 * input_choice(4));
    case 2:
        return arp_frame(GUEST_IPV4);
    default:
        for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
            addresses[i] = ipv6[input_choice(ARRAY_SIZE(ipv6))];
        return discovery_frame(133 + input_choice(5), addresses[0], addresses[1], addresses[2]);
    }
}

struct frame input_frame(void)
{
    struct frame frame = well_formed_frame();
    unsigned offload = input_byte();

    if (offload & 1) {
        frame.copy.offload.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
        frame.copy.offload.csum_start = offload & 2 ? AFTER_IPV4 : AFTER_IPV6;
        frame.copy.offload.csum_offset = offload & 4 ? 16 : 6;
        frame.copy.offload.gso_type = frame.copy.offload.gso_size = offload >> 5;
    }
    input_bend(&frame.copy, sizeof(frame.copy.offload) + frame.length);
    if (input_choice(4) == 3)
        frame.length = input_number() % (128 * KIB);
    return frame;
}

static void assert_port(const struct frame_copy *frame, uint8_t protocol, size_t start)
{
    assert(protocol == IPPROTO_TCP || protocol == IPPROTO_UDP);
    assert(memcmp(frame->bytes + start + 2, "\x01\xbb", 2) == 0);
}

static void assert_ipv4(const struct frame_copy *frame, const uint8_t *ip)
{
    assert(ip[0] == 0x45 && memcmp(ip + 12, (uint8_t[]){10, 0, 2, 15}, 4) == 0);
    assert(!frame->offload.flags || frame->offload.csum_start == AFTER_IPV4);
    if (memcmp(ip + 16, (uint8_t[]){198, 51, 100, 1}, 4) == 0)
        return;
    assert(memcmp(ip + 16, (uint8_t[]){192, 0, 2}, 3) == 0);
    if ((ip[6] & 0x1f) == 0 && ip[7] == 0)
        assert_port(frame, ip[9], AFTER_IPV4);
}

static void assert_ipv6(const struct frame_copy *frame, const uint8_t *ip)
{
    const uint8_t *next = ip + 40;

    assert(!frame->offload.flags || frame->offload.csum_start == AFTER_IPV6);
    if (ip[6] == IPPROTO_ICMPV6) {
        assert((next[0] == 133 || next[0] == 135 || next[0] == 136) && ip[24] >= 0xfd);
        return;
    }
    assert(ip[8] >= 0xfd && memcmp(ip + 24, "\x20\x01\x0d\xb8", 4) == 0);
    if (ip[6] != IPPROTO_FRAGMENT)
        assert_port(frame, ip[6], AFTER_IPV6);
    else if (next[2] == 0 && next[3] < 8)
        assert_port(frame, next[0], AFTER_IPV6 + 8);
}

void assert_within_policy(const struct frame_copy *frame)
{
    unsigned type = frame->bytes[12] << 8 | frame->bytes[13];

    assert(memcmp(frame->bytes + 6, (uint8_t[])GUEST_MAC, 6) == 0);
    assert(!frame->offload.flags || frame->offload.csum_offset >= 6);
    if (type == 0x0800)
        assert_ipv4(frame, frame->bytes + AT_IP);
    else if (type == 0x86dd)
        assert_ipv6(frame, frame->bytes + AT_IP);
    else
        assert(type == 0x0806 && !frame->offload.flags);
}
