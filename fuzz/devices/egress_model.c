#include "fuzz/devices/egress_model.h"

#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"

#define IS(bytes, text) (memcmp(bytes, text, sizeof(text) - 1) == 0)
/* That of a later fragment, which goes where the first one went. */
#define ANY_PORT (-1)

const struct egress_config *policy(void)
{
    static struct egress_config config;

    if (!config.enabled)
        config = egress_allowing("10.9.0.0/23:443-444 [fd09::/16]:443 10.8.0.1 public:53");
    return &config;
}

static struct ethernet_frame well_formed_frame(void)
{
    static const char *const ipv6[] = {GUEST_IPV6, "ff02::1", "::", GUEST_LINK_LOCAL,
                                       "2001:db8::1"};
    static const char *const any[] = {
        "10.9.0.1",    "fd09::1",       "10.8.0.1",       "192.0.2.1",       "2001:db8::1",
        "203.0.113.1", "2001:db8:1::1", "64:ff9b::a00:1", "::ffff:10.8.0.1", "127.0.0.1",
    };
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6};
    unsigned kind = input_choice(4);
    const char *addresses[3];

    if (kind == 2)
        return arp_frame(input_choice(2) ? "0.0.0.0" : GUEST_IPV4);
    if (kind == 3) {
        for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
            addresses[i] = ipv6[input_choice(ARRAY_SIZE(ipv6))];
        uint8_t type = 133 + input_choice(5);
        return discovery_frame(type, addresses[0], addresses[1],
                               input_choice(2) ? NULL : addresses[2]);
    }

    const char *destination = any[input_choice(ARRAY_SIZE(any))];
    uint8_t protocol = protocols[input_choice(ARRAY_SIZE(protocols))];
    uint16_t port = input_choice(2) ? 53 : 443;
    return kind == 0 ? ip_frame(destination, protocol, port)
                     : fragment_frame(destination, protocol, port, 8 * input_choice(4));
}

struct ethernet_frame input_frame(void)
{
    /* Types, versions, lengths, protocols, ports and options. */
    static const uint8_t fields[] = {12, 13, 14, 17, 19, 20, 21, 23, 36, 37, 39,
                                     46, 54, 57, 59, 62, 63, 66, 78, 79, 80};
    struct ethernet_frame frame = well_formed_frame();
    uint8_t *ip = frame.copy.bytes + AT_IP;
    bool ipv6 = ip[0] >> 4 == 6;
    unsigned offload = input_byte(), resize = input_choice(4);

    if (offload & 1) {
        frame.copy.offload.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
        frame.copy.offload.csum_start = ipv6 ? AFTER_IPV6 : AFTER_IPV4;
        frame.copy.offload.csum_offset = offload & 2 ? 6 : 16;
    }
    frame.copy.offload.gso_type = frame.copy.offload.gso_size = offload >> 5;
    if (resize >= 2)
        frame.length = (AT_IP + input_number()) % (128 * KIB);
    if (resize == 2) {
        size_t length = frame.length - (ipv6 ? AFTER_IPV6 : AT_IP);

        memcpy(ip + (ipv6 ? 4 : 2), (uint8_t[]){length >> 8, length}, 2);
    }
    for (unsigned count = input_choice(3); count > 0; count--) {
        uint8_t offset = fields[input_choice(sizeof(fields))];

        frame.copy.bytes[offset] = input_byte();
    }
    input_bend(&frame.copy, min_u64(sizeof(frame.copy.offload) + frame.length, sizeof(frame.copy)));
    return frame;
}

/* The main ranges only: the unit tests have them all. */
static bool may_be_public_ipv4(const uint8_t *to)
{
    return to[0] != 0 && to[0] != 10 && to[0] != 127 && to[0] < 224 && !IS(to, "\xa9\xfe") &&
           !IS(to, "\xc0\xa8") && !(to[0] == 172 && to[1] / 16 == 1) && !IS(to, "\xcb\0\x71\1");
}

static bool may_be_public_ipv6(const uint8_t *to)
{
    if (IS(to, "\0\x64\xff\x9b"))
        return may_be_public_ipv4(to + 12);
    return to[0] / 32 == 1 && !IS(to, "\x20\1\x0d\xb8\0\1\0\0\0\0\0\0\0\0\0\1");
}

static int port_of(uint8_t protocol, const uint8_t *header)
{
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP ? header[2] << 8 | header[3] : 0;
}

static bool is_port(int port, int first, int last)
{
    return port == ANY_PORT || (port >= first && port <= last);
}

static bool ipv4_may_leave(const uint8_t *ip)
{
    const uint8_t *to = ip + 16;
    unsigned offset = (ip[6] & 0x1f) << 8 | ip[7];
    int port = offset == 0 ? port_of(ip[9], ip + 20) : ANY_PORT;

    if (ip[0] != 0x45 || !IS(ip + 12, "\x0a\0\2\x0f") || (ip[9] == IPPROTO_TCP && offset == 1))
        return false;
    return IS(to, "\x0a\x08\0\1") || (IS(to, "\x0a\x09") && to[2] < 2 && is_port(port, 443, 444)) ||
           (may_be_public_ipv4(to) && is_port(port, 53, 53));
}

static bool ipv6_may_leave(const uint8_t *ip)
{
    const uint8_t *to = ip + 24, *next = ip + 40;
    int port = port_of(ip[6], next);

    if (ip[6] == IPPROTO_ICMPV6)
        return (next[0] == 133 || next[0] == 135 || next[0] == 136) && ip[7] == 255 &&
               (IS(to, "\xfd\0") || IS(to, "\xfe\x80") || IS(to, "\xff\2"));
    if (ip[6] == IPPROTO_FRAGMENT)
        port = next[2] == 0 && next[3] < 8 ? port_of(next[0], next + 8) : ANY_PORT;
    return (IS(ip + 8, "\xfd\0") || IS(ip + 8, "\xfe\x80")) &&
           ((IS(to, "\xfd\x09") && is_port(port, 443, 443)) ||
            (may_be_public_ipv6(to) && is_port(port, 53, 53)));
}

void require_within_policy(const struct frame_copy *frame)
{
    const struct virtio_net_hdr_v1 *offload = &frame->offload;
    const uint8_t *type = frame->bytes + 12, *ip = frame->bytes + AT_IP;
    bool ipv4 = IS(type, "\x08\0"), ipv6 = IS(type, "\x86\xdd");

    require(memcmp(frame->bytes + 6, (uint8_t[])GUEST_MAC, 6) == 0 && (ipv4   ? ipv4_may_leave(ip)
                                                                       : ipv6 ? ipv6_may_leave(ip)
                                                                              : IS(type, "\x08\6")),
            "a frame has left against the policy");
    require(!offload->flags || ((ipv4 || ipv6) && offload->csum_offset >= 6 &&
                                offload->csum_start == (ipv4 ? AFTER_IPV4 : AFTER_IPV6)),
            "the host would write a checksum over an address or a port");
}
