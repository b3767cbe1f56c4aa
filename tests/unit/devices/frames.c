#include "tests/unit/devices/frames.h"

#include <arpa/inet.h>
#include <assert.h>
#include <linux/if_ether.h>
#include <string.h>

#define PAYLOAD_BYTES 40

static const uint8_t guest_mac[] = GUEST_MAC;

static unsigned parse_rules(const char *text, struct egress_rule *rules)
{
    AUTO_FREE char *copy = strdup(text);
    unsigned count = 0;
    struct error err;

    for (char *rest = copy, *word; (word = strsep(&rest, " ")) && *word; count++)
        assert(egress_rule_parse(word, &rules[count], &err) == 0);
    return count;
}

struct egress_config egress_allowing(const char *rules)
{
    struct egress_config config = {.enabled = true};

    config.allowed_count = parse_rules(rules, config.allowed);
    config.source_count = parse_rules(GUEST_IPV4 " " GUEST_IPV6, config.sources);
    return config;
}

static void put16(uint8_t *place, size_t value)
{
    place[0] = value >> 8;
    place[1] = value;
}

static void put_address(uint8_t *place, const char *text)
{
    assert(inet_pton(strchr(text, ':') ? AF_INET6 : AF_INET, text, place) == 1);
}

static struct ethernet_frame ethernet_frame(uint16_t type, size_t length)
{
    struct ethernet_frame frame = {.length = length};

    memset(frame.copy.bytes, 0xff, ETH_ALEN);
    memcpy(frame.copy.bytes + ETH_ALEN, guest_mac, ETH_ALEN);
    put16(frame.copy.bytes + 12, type);
    return frame;
}

struct ethernet_frame ip_frame(const char *destination, uint8_t protocol, uint16_t port)
{
    bool ipv6 = strchr(destination, ':');
    size_t start = ipv6 ? AFTER_IPV6 : AFTER_IPV4;
    struct ethernet_frame frame =
        ethernet_frame(ipv6 ? ETH_P_IPV6 : ETH_P_IP, start + PAYLOAD_BYTES);
    uint8_t *ip = frame.copy.bytes + AT_IP, *payload = frame.copy.bytes + start;

    ip[0] = ipv6 ? 0x60 : 0x45;
    put16(ip + (ipv6 ? 4 : 2), PAYLOAD_BYTES + (ipv6 ? 0 : 20));
    ip[ipv6 ? 6 : 9] = protocol;
    ip[ipv6 ? 7 : 8] = 255;
    put_address(ip + (ipv6 ? 8 : 12), ipv6 ? GUEST_IPV6 : GUEST_IPV4);
    put_address(ip + (ipv6 ? 24 : 16), destination);
    put16(payload + 2, port);
    put16(payload + 4, PAYLOAD_BYTES); /* UDP's length. */
    payload[12] = 0x50;                /* That of TCP's header. */
    return frame;
}

struct ethernet_frame fragment_frame(const char *destination, uint8_t protocol, uint16_t port,
                                     uint16_t offset)
{
    struct ethernet_frame frame = ip_frame(destination, protocol, port);
    uint8_t *ip = frame.copy.bytes + AT_IP, *header = frame.copy.bytes + AFTER_IPV6;

    if (!strchr(destination, ':')) {
        put16(ip + 6, 0x2000 | offset / 8);
        return frame;
    }
    memmove(header + 8, header, PAYLOAD_BYTES - 8);
    memset(header, 0, 8);
    ip[6] = IPPROTO_FRAGMENT;
    header[0] = protocol;
    put16(header + 2, offset | 1);
    return frame;
}

struct ethernet_frame arp_frame(const char *sender)
{
    struct ethernet_frame frame = ethernet_frame(ETH_P_ARP, AT_IP + 28);
    uint8_t *arp = frame.copy.bytes + AT_IP;

    memcpy(arp, (uint8_t[]){0, 1, 8, 0, 6, 4, 0, 1}, 8);
    memcpy(arp + 8, guest_mac, ETH_ALEN);
    put_address(arp + 14, sender);
    put_address(arp + 24, "10.0.2.2");
    return frame;
}

struct ethernet_frame discovery_frame(uint8_t type, const char *source, const char *destination,
                                      const char *target)
{
    struct ethernet_frame frame = ip_frame(destination, IPPROTO_ICMPV6, 0);
    uint8_t *icmp = memset(frame.copy.bytes + AFTER_IPV6, 0, PAYLOAD_BYTES);
    size_t length = target ? 32 : 16;

    put_address(frame.copy.bytes + AT_IP + 8, source);
    put16(frame.copy.bytes + AT_IP + 4, length);
    frame.length = AFTER_IPV6 + length;
    icmp[0] = type;
    if (target)
        put_address(icmp + 8, target);
    icmp[length - 8] = icmp[length - 7] = 1;
    memcpy(icmp + length - 6, guest_mac, ETH_ALEN);
    return frame;
}
