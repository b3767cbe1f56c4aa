#include "devices/net/filter.h"

#include <linux/if_ether.h>
#include <netinet/icmp6.h>
#include <string.h>

#define ARP_BYTES             28
#define IPV4_HEADER_BYTES     20
#define IPV6_HEADER_BYTES     40
#define FRAGMENT_HEADER_BYTES 8
#define TCP_HEADER_BYTES      20
#define UDP_HEADER_BYTES      8
#define ICMP_HEADER_BYTES     8
#define TCP_CHECKSUM_OFFSET   16
#define UDP_CHECKSUM_OFFSET   6

#define ND_HOP_LIMIT    255
#define ND_OPTION_BYTES 8
#define ND_OPTION_NONCE 14

static const char truncated[] = "a header is cut short";
static const char bad_length[] = "a length disagrees with the frame";
static const char forged_source[] = "the source address is not the guest's";
static const char bad_offload[] = "the offload fields disagree with the headers";

static const uint8_t unspecified[16];

/* A frame on its way through the filter. Each layer moves `position` past its header. */
struct judgement {
    struct filter *filter;
    struct frame_copy *copy;
    struct packet *packet;
    size_t position, length;
    uint8_t hop_limit;
};

static uint16_t be16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

/* The only way to a frame's bytes: NULL unless they lie in both the frame and the copy. */
static const uint8_t *take(struct judgement *frame, size_t length)
{
    size_t start = frame->position, limit = min_u64(frame->length, FILTER_COPY_BYTES);

    /* This is range_fits(), spelled out so that the proof can follow it. */
    if (length > limit || start > limit - length)
        return NULL;
    frame->position = start + length;
    return frame->copy->bytes + start;
}

/* Nothing may follow a packet but the padding of a short frame. */
static bool ends_after(struct judgement *frame, size_t length)
{
    size_t end = frame->position + length;

    if (end > frame->length || frame->length > max_u64(end, ETH_ZLEN))
        return false;
    frame->length = end;
    return true;
}

static bool is_own(const struct filter *filter, const uint8_t address[16])
{
    for (unsigned i = 0; i < filter->config.source_count; i++) {
        if (rule_covers(&filter->config.sources[i], address))
            return true;
    }
    return memcmp(address, filter->link_local, 16) == 0;
}

/* With port 0, only rules that name no port count. */
static bool is_allowed(const struct filter *filter, const uint8_t address[16], uint16_t port)
{
    for (unsigned i = 0; i < filter->config.allowed_count; i++) {
        const struct egress_rule *rule = &filter->config.allowed[i];

        if ((rule->port_last == 0 || (port >= rule->port_first && port <= rule->port_last)) &&
            (rule->any_public ? address_is_public(&filter->host, address)
                              : rule_covers(rule, address)))
            return true;
    }
    return false;
}

/* No router forwards a packet to such an address. */
static bool is_on_link(const struct filter *filter, const uint8_t address[16])
{
    for (unsigned i = 0; i < filter->config.source_count; i++) {
        const uint8_t *own = filter->config.sources[i].address;

        if (!address_is_ipv4(own) && address_has_prefix(address, own, 64))
            return true;
    }
    return be16(address) == 0xff02 || address_has_prefix(address, filter->link_local, 64);
}

static bool has_offload(const struct judgement *frame)
{
    return frame->copy->offload.flags != 0 ||
           frame->copy->offload.gso_type != VIRTIO_NET_HDR_GSO_NONE;
}

static const char *judge_arp(struct judgement *frame)
{
    static const uint8_t ethernet_and_ipv4[] = {0, 1, 8, 0, ETH_ALEN, 4, 0};
    const uint8_t *arp = take(frame, ARP_BYTES);
    uint8_t sender[16];

    if (!arp || !ends_after(frame, 0))
        return bad_length;
    if (memcmp(arp, ethernet_and_ipv4, sizeof(ethernet_and_ipv4)) != 0 || arp[7] < 1 || arp[7] > 2)
        return "not an ARP request or reply for IPv4";
    address_from_ipv4(sender, arp + 14);
    /* A probe has no sender's address, and claims nothing. */
    bool probe = arp[7] == 1 && memcmp(arp + 14, unspecified, 4) == 0;
    if (memcmp(arp + 8, frame->filter->mac, ETH_ALEN) != 0 ||
        !(probe || is_own(frame->filter, sender)))
        return forged_source;
    return has_offload(frame) ? bad_offload : NULL;
}

/* RFC 4861: a guest may ask, and may answer for its own addresses. It is no router. */
static const char *judge_discovery(struct judgement *frame, uint8_t type)
{
    const struct filter *filter = frame->filter;
    const struct datagram *datagram = &frame->packet->datagram;
    bool anonymous = memcmp(datagram->source, unspecified, 16) == 0;

    if (type == ND_ROUTER_ADVERT || type == ND_REDIRECT)
        return "the guest is not a router";
    if (frame->hop_limit != ND_HOP_LIMIT || frame->packet->fragment ||
        !is_on_link(filter, datagram->destination))
        return "neighbour discovery must stay on the link";
    frame->packet->upkeep = type != ND_NEIGHBOR_ADVERT;
    if (!anonymous && !is_own(filter, datagram->source))
        return forged_source;
    if (type != ND_ROUTER_SOLICIT) {
        const uint8_t *target = take(frame, 16);

        if (!target)
            return truncated;
        /* A test for duplicates makes whoever else is trying that address give it up. */
        if ((type == ND_NEIGHBOR_ADVERT || anonymous) && !is_own(filter, target))
            return forged_source;
    }
    while (frame->position < frame->length) {
        const uint8_t *option = take(frame, ND_OPTION_BYTES);

        if (!option || option[1] != 1)
            return bad_length;
        if (option[0] != ND_OPTION_NONCE &&
            ((option[0] != ND_OPT_SOURCE_LINKADDR && option[0] != ND_OPT_TARGET_LINKADDR) ||
             memcmp(option + 2, filter->mac, ETH_ALEN) != 0))
            return forged_source;
    }
    return has_offload(frame) ? bad_offload : NULL;
}

/*
 * The host writes a checksum where these fields say, after the frame has been judged, and cuts
 * segments by them. Anywhere but in the transport header, that could change an address or a port.
 */
static bool offload_agrees(struct judgement *frame, size_t start, size_t header_bytes)
{
    struct virtio_net_hdr_v1 *offload = &frame->copy->offload;
    const struct datagram *datagram = &frame->packet->datagram;
    bool tcp = datagram->protocol == IPPROTO_TCP;
    uint8_t segments = address_is_ipv4(datagram->destination) ? VIRTIO_NET_HDR_GSO_TCPV4
                                                              : VIRTIO_NET_HDR_GSO_TCPV6;

    /* Drivers fill this in as they like, and it is only a hint. */
    offload->hdr_len = offload->gso_type != VIRTIO_NET_HDR_GSO_NONE ? start + header_bytes : 0;
    if (!has_offload(frame))
        return true;
    if (header_bytes == 0 || frame->packet->fragment ||
        offload->flags != VIRTIO_NET_HDR_F_NEEDS_CSUM || offload->csum_start != start ||
        offload->csum_offset != (tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET))
        return false;
    return offload->gso_type == VIRTIO_NET_HDR_GSO_NONE ||
           (tcp && offload->gso_type == segments && offload->gso_size > 0);
}

/* Reads the port of TCP or UDP. Other protocols have none, and leave `header_bytes` at 0. */
static const char *read_ports(struct judgement *frame, size_t *header_bytes)
{
    uint32_t protocol = frame->packet->datagram.protocol;
    size_t payload_bytes = frame->length - frame->position;

    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
        return NULL;

    const uint8_t *header =
        take(frame, protocol == IPPROTO_TCP ? TCP_HEADER_BYTES : UDP_HEADER_BYTES);
    if (!header)
        return truncated;
    frame->packet->port = be16(header + 2);
    if (protocol == IPPROTO_UDP) {
        *header_bytes = UDP_HEADER_BYTES;
        return frame->packet->fragment || be16(header + 4) == payload_bytes ? NULL : bad_length;
    }
    *header_bytes = (size_t)(header[12] >> 4) * 4;
    return *header_bytes >= TCP_HEADER_BYTES && *header_bytes <= payload_bytes ? NULL : bad_length;
}

static bool first_fragment_passed(const struct filter *filter, const struct datagram *datagram)
{
    for (unsigned i = 0; i < FILTER_DATAGRAMS_MAX; i++) {
        if (memcmp(&filter->datagrams[i], datagram, sizeof(*datagram)) == 0)
            return true;
    }
    return false;
}

/* What follows the IP header. */
static const char *judge_payload(struct judgement *frame)
{
    struct filter *filter = frame->filter;
    const struct packet *packet = frame->packet;
    const struct datagram *datagram = &packet->datagram;
    size_t start = frame->position;
    size_t header_bytes = 0;

    if (!is_own(filter, datagram->source))
        return forged_source;
    if (!packet->later_fragment) {
        const char *reason = read_ports(frame, &header_bytes);

        if (reason)
            return reason;
    }
    if (!offload_agrees(frame, start, header_bytes))
        return bad_offload;
    if (packet->later_fragment && first_fragment_passed(filter, datagram))
        return NULL;
    if (!is_allowed(filter, datagram->destination, packet->port))
        return "no rule allows the destination";
    if (packet->fragment && !packet->later_fragment)
        filter->datagrams[filter->next_datagram++ % FILTER_DATAGRAMS_MAX] = *datagram;
    return NULL;
}

/* Returns false if the fragment could overwrite the first one's TCP header (RFC 1858). */
static bool read_fragment(struct packet *packet, size_t offset, bool more)
{
    packet->later_fragment = offset > 0;
    packet->fragment = offset > 0 || more;
    return offset == 0 || offset >= TCP_HEADER_BYTES || packet->datagram.protocol != IPPROTO_TCP;
}

static const char *judge_ipv4(struct judgement *frame)
{
    struct packet *packet = frame->packet;
    const uint8_t *header = take(frame, IPV4_HEADER_BYTES);

    if (!header || header[0] >> 4 != 4)
        return "not an IPv4 header";
    address_from_ipv4(packet->datagram.source, header + 12);
    address_from_ipv4(packet->datagram.destination, header + 16);
    packet->datagram.id = be16(header + 4);
    packet->datagram.protocol = header[9];
    packet->has_destination = true;
    packet->upkeep = header[9] == IPPROTO_IGMP && header[16] >> 4 == 0xe;

    /* A source route would name another destination. */
    if ((header[0] & 0xf) * 4 != IPV4_HEADER_BYTES)
        return "IPv4 options are not allowed";
    if (be16(header + 2) < IPV4_HEADER_BYTES ||
        !ends_after(frame, be16(header + 2) - IPV4_HEADER_BYTES))
        return bad_length;
    if (!read_fragment(packet, (size_t)(be16(header + 6) & 0x1fff) * 8, header[6] & 0x20))
        return "a fragment overlaps a header";
    return judge_payload(frame);
}

/* Each of these can name another source or destination, or hide the header that matters. */
static bool is_extension_header(uint32_t protocol)
{
    static const uint8_t extensions[] = {
        IPPROTO_HOPOPTS, IPPROTO_ROUTING, IPPROTO_FRAGMENT, IPPROTO_AH, IPPROTO_DSTOPTS,
        IPPROTO_MH,      139 /* HIP */,   140 /* Shim6 */,  253,        254 /* Experiments. */,
    };

    return memchr(extensions, (int)protocol, sizeof(extensions));
}

static const char *judge_ipv6(struct judgement *frame)
{
    struct packet *packet = frame->packet;
    struct datagram *datagram = &packet->datagram;
    const uint8_t *header = take(frame, IPV6_HEADER_BYTES);

    if (!header || header[0] >> 4 != 6)
        return "not an IPv6 header";
    memcpy(datagram->source, header + 8, 16);
    memcpy(datagram->destination, header + 24, 16);
    datagram->protocol = header[6];
    packet->has_destination = true;
    frame->hop_limit = header[7];
    if (address_is_ipv4(datagram->source) || address_is_ipv4(datagram->destination))
        return "an IPv4-mapped address is not allowed in IPv6";
    if (!ends_after(frame, be16(header + 4)))
        return bad_length;

    if (datagram->protocol == IPPROTO_FRAGMENT) {
        const uint8_t *fragment = take(frame, FRAGMENT_HEADER_BYTES);

        if (!fragment)
            return truncated;
        datagram->protocol = fragment[0];
        memcpy(&datagram->id, fragment + 4, sizeof(datagram->id));
        if (!read_fragment(packet, be16(fragment + 2) & 0xfff8, true))
            return "a fragment overlaps a header";
    }
    if (is_extension_header(datagram->protocol)) {
        const uint8_t *next = take(frame, 1);

        /* RFC 3810: a multicast listener's report is ICMP behind hop-by-hop options. */
        packet->upkeep = header[6] == IPPROTO_HOPOPTS && datagram->destination[0] == 0xff && next &&
                         *next == IPPROTO_ICMPV6;
        return "IPv6 extension headers are not allowed";
    }
    if (datagram->protocol == IPPROTO_ICMPV6 && !packet->later_fragment) {
        const uint8_t *icmp = take(frame, ICMP_HEADER_BYTES);

        if (!icmp)
            return truncated;
        if (icmp[0] >= ND_ROUTER_SOLICIT && icmp[0] <= ND_REDIRECT)
            return judge_discovery(frame, icmp[0]);
    }
    return judge_payload(frame);
}

const char *filter_judge(struct filter *filter, struct frame_copy *copy, size_t length,
                         struct packet *packet)
{
    struct judgement frame = {.filter = filter, .copy = copy, .packet = packet, .length = length};
    const uint8_t *ethernet = take(&frame, ETH_HLEN);

    *packet = (struct packet){0};
    if (!ethernet)
        return truncated;
    if (memcmp(ethernet + ETH_ALEN, filter->mac, ETH_ALEN) != 0)
        return "the source MAC address is not the guest's";

    switch (be16(ethernet + 12)) {
    case ETH_P_ARP:
        return judge_arp(&frame);
    case ETH_P_IP:
        return judge_ipv4(&frame);
    case ETH_P_IPV6:
        return judge_ipv6(&frame);
    case ETH_P_8021Q:
    case ETH_P_8021AD:
        return "VLAN tags are not allowed";
    default:
        return "not ARP, IPv4 or IPv6";
    }
}

int filter_init(struct filter *filter, const struct egress_config *config,
                const uint8_t mac[NET_MAC_BYTES], struct error *err)
{
    const uint8_t link_local[16] = {
        0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5],
    };

    filter->config = *config;
    memcpy(filter->mac, mac, NET_MAC_BYTES);
    memcpy(filter->link_local, link_local, sizeof(link_local));
    if (config->allowed_count > 0 && config->source_count == 0)
        return error_config(err, "the egress filter must know the guest's own address to tell a "
                                 "forged one; add source=ADDRESS");
    for (unsigned i = 0; i < config->allowed_count; i++) {
        if (config->allowed[i].any_public)
            return host_addresses_gather(&filter->host, err);
    }
    return 0;
}

void filter_destroy(struct filter *filter)
{
    free(filter->host.items);
}
