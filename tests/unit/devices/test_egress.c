/* The egress filter, on frames in memory. Nothing here is sent anywhere. */
#include "tests/unit/devices/checks.h"
#include "tests/unit/devices/frames.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/icmp6.h>

#define TCP  IPPROTO_TCP
#define UDP  IPPROTO_UDP
#define ICMP IPPROTO_ICMP
#define V4   "203.0.113.5"
#define V6   "2001:db8::5"

static struct filter filter;

/* The host has two addresses that would be public, and an interface with none. */
WRAP(int, getifaddrs, struct ifaddrs **list)
{
    static struct sockaddr_in ipv4 = {AF_INET};
    static struct sockaddr_in6 ipv6 = {AF_INET6};
    static struct ifaddrs entries[] = {{&entries[1], .ifa_addr = (struct sockaddr *)&ipv4},
                                       {&entries[2]},
                                       {NULL, .ifa_addr = (struct sockaddr *)&ipv6}};

    inet_pton(AF_INET, "198.51.100.7", &ipv4.sin_addr);
    inet_pton(AF_INET6, "2001:db8::7", &ipv6.sin6_addr);
    *list = entries;
    return 0;
}

WRAP(void, freeifaddrs, struct ifaddrs *list)
{
    (void)list;
}

static void allow(const char *rules)
{
    struct egress_config config = egress_allowing(rules);
    struct error err;

    filter_destroy(&filter);
    filter = (struct filter){0};
    ck_assert_int_eq(filter_init(&filter, &config, (uint8_t[])GUEST_MAC, &err), 0);
}

static void allow_everything(void)
{
    allow("0.0.0.0/0 ::/0");
}

static const char *verdict(struct ethernet_frame frame)
{
    struct packet packet;
    const char *reason = filter_judge(&filter, &frame.copy, frame.length, &packet);

    return reason ? reason : "passes";
}

#define assert_verdict(frame, part)                                                                \
    do {                                                                                           \
        const char *said = verdict(frame);                                                         \
        assert_contains(said, part);                                                               \
    } while (0)

static struct ethernet_frame with_byte(struct ethernet_frame frame, size_t offset, uint8_t value)
{
    frame.copy.bytes[offset] = value;
    return frame;
}

static const char *const rule_texts[][2] = {
    {"public"},
    {"public:80-443"},
    {"10.0.0.0/8"},
    {"0.0.0.0/0:65535"},
    {"192.0.2.1/32:53-53", "192.0.2.1:53"},
    {"::/0"},
    {"[2001:DB8::1]", "2001:db8::1"},
    {"[2001:db8::/32]:443"},
    {"::ffff:10.0.0.0/104", "10.0.0.0/8"},
    {"[ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe/127]:65534-65535"},
};

START_TEST(a_rule_is_read_and_written)
{
    struct egress_rule rule;
    struct error err;
    char text[EGRESS_RULE_TEXT_MAX];

    ck_assert_int_eq(egress_rule_parse(rule_texts[_i][0], &rule, &err), 0);
    egress_rule_format(&rule, text);
    ck_assert_str_eq(text, rule_texts[_i][rule_texts[_i][1] != NULL]);
}

static const char *const bad_rules[] = {
    "",
    "example.org:443",
    "10.0.0/8",
    "10.0.0.0/33",
    "10.0.0.0/",
    "::/129",
    "public:",
    "public:0",
    "public/8",
    "public:9-8",
    "public:65536",
    "[::1",
    "[::1]443",
    "2001:db8::/32:443",
    "1111111111111111111111111111111111111111111111111111111111111111111111111111",
};

START_TEST(a_bad_rule_is_refused)
{
    struct egress_rule rule;
    struct error err;

    ck_assert_int_eq(egress_rule_parse(bad_rules[_i], &rule, &err), -1);
    assert_contains(err.message, "rule \"");
}

static const struct {
    const char *rules, *destination;
    uint8_t protocol;
    uint16_t port;
    bool passes;
} destinations[] = {
    {"", V4, TCP, 443, false},
    {"", V6, UDP, 53, false},
    {"203.0.113.4/31", V4, ICMP, 0, true},
    {"203.0.113.6/31", V4, ICMP, 0, false},
    {V4 ":443", V4, TCP, 443, true},
    {V4 ":443", V4, UDP, 443, true},
    {V4 ":443", V4, TCP, 444, false},
    {V4 ":443", V4, TCP, 0, false},
    {V4 ":443", V4, ICMP, 443, false},
    {V4 ":443", V4, IPPROTO_SCTP, 443, false},
    {V4 ":80 10.0.0.1:443", V4, TCP, 443, false},
    {"[2001:db8::/32]:80-90", V6, TCP, 90, true},
    {"[2001:db8::/32]:80-90", V6, TCP, 79, false},
    {"::/0", V4, TCP, 1, false},
    {"0.0.0.0/0", V6, TCP, 1, false},
    {"0.0.0.0/0 ::/0", "::ffff:" V4, TCP, 1, false},
    {"public:443", V4, TCP, 80, false},
    {"public 10.0.2.3:53", "10.0.2.3", UDP, 53, true},
};

START_TEST(only_what_a_rule_allows_passes)
{
    allow(destinations[_i].rules);
    const char *said = verdict(
        ip_frame(destinations[_i].destination, destinations[_i].protocol, destinations[_i].port));
    ck_assert_msg((strcmp(said, "passes") == 0) == destinations[_i].passes, "%s", said);
}

START_TEST(public_leaves_out_the_host_and_all_that_is_local)
{
    const char *const public[] = {V4,
                                  V6,
                                  "9.255.255.255",
                                  "11.0.0.0",
                                  "100.128.0.0",
                                  "172.32.0.0",
                                  "223.255.255.255",
                                  "64:ff9b::203.0.113.5"};
    const char *const others[] = {"0.0.0.0",
                                  "10.1.2.3",
                                  "100.64.0.1",
                                  "127.0.0.1",
                                  "169.254.1.1",
                                  "172.31.255.255",
                                  "192.168.0.1",
                                  "198.19.0.1",
                                  "224.0.0.1",
                                  "255.255.255.255",
                                  "198.51.100.7",
                                  "2001:db8::7",
                                  "::",
                                  "::1",
                                  "::10.0.0.1",
                                  "fe80::1",
                                  "fec0::1",
                                  "fd00::1",
                                  "ff0e::1",
                                  "2002:a00:1::",
                                  "2001::1",
                                  "64:ff9b::10.0.0.1",
                                  "64:ff9b::198.51.100.7",
                                  "64:ff9b:1::1"};

    allow("public");
    for (size_t i = 0; i < ARRAY_SIZE(public); i++)
        assert_verdict(ip_frame(public[i], TCP, 80), "passes");
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_verdict(ip_frame(others[i], TCP, 80), "no rule");
}

static const struct {
    const char *reason, *destination;
    uint8_t protocol, offset, value;
} bent_frames[] = {
    {"source MAC", V4, TCP, 11, 2},
    {"VLAN", V4, TCP, 12, 0x81},
    {"not ARP", V4, TCP, 13, 0x35},
    {"not an IPv4", V4, TCP, AT_IP, 0x65},
    {"options", V4, TCP, AT_IP, 0x46},
    {"options", V4, TCP, AT_IP, 0x44},
    {"length", V4, TCP, AT_IP + 3, 0},
    {"length", V4, TCP, AT_IP + 3, 59},
    {"length", V4, TCP, AT_IP + 3, 61},
    {"source address", V4, TCP, AT_IP + 15, 16},
    {"length", V4, TCP, AFTER_IPV4 + 12, 0x40},
    {"length", V4, TCP, AFTER_IPV4 + 12, 0xb0},
    {"length", V4, UDP, AFTER_IPV4 + 5, 39},
    {"not an IPv6", V6, TCP, AT_IP, 0x40},
    {"length", V6, TCP, AT_IP + 5, 0},
    {"source address", V6, TCP, AT_IP + 23, 0x16},
    {"extension", V6, TCP, AT_IP + 6, IPPROTO_HOPOPTS},
    {"extension", V6, TCP, AT_IP + 6, IPPROTO_ROUTING},
    {"extension", V6, TCP, AT_IP + 6, IPPROTO_DSTOPTS},
    {"extension", V6, TCP, AT_IP + 6, IPPROTO_AH},
    {"not a router", V6, IPPROTO_ICMPV6, AFTER_IPV6, ND_ROUTER_ADVERT},
    {"not a router", V6, IPPROTO_ICMPV6, AFTER_IPV6, ND_REDIRECT},
};

START_TEST(no_rule_lets_a_bent_frame_pass)
{
    struct ethernet_frame frame =
        ip_frame(bent_frames[_i].destination, bent_frames[_i].protocol, 80);

    assert_verdict(frame, "passes");
    assert_verdict(with_byte(frame, bent_frames[_i].offset, bent_frames[_i].value),
                   bent_frames[_i].reason);
}

START_TEST(a_frame_cut_anywhere_is_refused)
{
    struct ethernet_frame frames[] = {
        ip_frame(V4, TCP, 80), ip_frame(V6, UDP, 80), arp_frame(GUEST_IPV4),
        discovery_frame(ND_NEIGHBOR_SOLICIT, GUEST_IPV6, "ff02::1", V6)};

    for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
        while (frames[i].length-- > 0)
            ck_assert_str_ne(verdict(frames[i]), "passes");
    }
}

START_TEST(later_fragments_follow_their_first)
{
    const char *to = _i ? V6 : V4;
    size_t id_at = _i ? AFTER_IPV6 + 7 : AT_IP + 5;

    allow(V4 ":53 [" V6 "]:53");
    assert_verdict(fragment_frame(to, UDP, 53, 32), "no rule");
    assert_verdict(fragment_frame(to, UDP, 54, 0), "no rule");
    assert_verdict(fragment_frame(to, UDP, 53, 32), "no rule");
    assert_verdict(fragment_frame(to, UDP, 53, 0), "passes");
    assert_verdict(fragment_frame(to, UDP, 999, 32), "passes");
    assert_verdict(with_byte(fragment_frame(to, UDP, 53, 32), id_at, 9), "no rule");
    assert_verdict(fragment_frame(to, UDP, 54, 0), "no rule");

    assert_verdict(fragment_frame(to, TCP, 53, 0), "passes");
    assert_verdict(fragment_frame(to, TCP, 53, 8), "overlaps");
    allow_everything();
    assert_verdict(fragment_frame(to, ICMP, 0, 32), "passes");
    assert_verdict(fragment_frame(V6, IPPROTO_ROUTING, 0, 0), "extension");
    assert_verdict(with_byte(fragment_frame(V6, IPPROTO_ICMPV6, 0, 0), AFTER_IPV6 + 8, 134),
                   "not a router");
}

START_TEST(a_first_fragment_must_hold_the_ports)
{
    struct ethernet_frame tiny = with_byte(fragment_frame(V4, TCP, 80, 0), AT_IP + 3, 28);

    tiny.length = 60;
    assert_verdict(tiny, "cut short");
}

START_TEST(arp_passes_only_in_the_guests_own_name)
{
    struct ethernet_frame padded = arp_frame(GUEST_IPV4);

    allow("");
    assert_verdict(with_byte(padded, AT_IP + 7, 2), "passes");
    assert_verdict(arp_frame("0.0.0.0"), "passes");
    assert_verdict(with_byte(arp_frame("0.0.0.0"), AT_IP + 7, 2), "source address");
    assert_verdict(arp_frame("10.0.2.2"), "source address");
    assert_verdict(with_byte(padded, AT_IP + 13, 9), "source address");
    assert_verdict(with_byte(padded, AT_IP + 5, 16), "not an ARP");
    padded.length = 60;
    assert_verdict(padded, "passes");
    padded.length = 61;
    assert_verdict(padded, "length");
}

static const struct {
    const char *reason;
    uint8_t type;
    const char *source, *destination, *target;
} discoveries[] = {
    {"passes", ND_ROUTER_SOLICIT, GUEST_LINK_LOCAL, "ff02::2", NULL},
    {"passes", ND_NEIGHBOR_SOLICIT, GUEST_IPV6, "ff02::1:ff00:1", "fd00::1"},
    {"passes", ND_NEIGHBOR_SOLICIT, GUEST_LINK_LOCAL, "fe80::1", "fe80::1"},
    {"passes", ND_NEIGHBOR_SOLICIT, "::", "ff02::1:ff00:15", GUEST_IPV6},
    {"passes", ND_NEIGHBOR_ADVERT, GUEST_IPV6, "fd00::1", GUEST_IPV6},
    {"source address", ND_NEIGHBOR_SOLICIT, "::", "ff02::1:ff00:1", "fd00::1"},
    {"source address", ND_NEIGHBOR_SOLICIT, "fe80::1", "ff02::1", "fd00::2"},
    {"source address", ND_NEIGHBOR_ADVERT, GUEST_IPV6, "ff02::1", "fd00::1"},
    {"on the link", ND_NEIGHBOR_SOLICIT, GUEST_IPV6, V6, V6},
    {"on the link", ND_NEIGHBOR_SOLICIT, GUEST_IPV6, "ff0e::1", V6},
};

START_TEST(neighbour_discovery_passes_only_in_the_guests_own_name)
{
    struct ethernet_frame frame =
        discovery_frame(discoveries[_i].type, discoveries[_i].source, discoveries[_i].destination,
                        discoveries[_i].target);

    allow("");
    assert_verdict(frame, discoveries[_i].reason);
    ck_assert_str_ne(verdict(with_byte(frame, AT_IP + 7, 64)), "passes");
    ck_assert_str_ne(verdict(with_byte(frame, frame.length - 1, 9)), "passes");
    ck_assert_str_ne(verdict(with_byte(frame, frame.length - 7, 0)), "passes");
}

static struct ethernet_frame offloaded(struct ethernet_frame frame, uint16_t start, uint16_t offset,
                                       uint8_t segments)
{
    frame.copy.offload = (struct virtio_net_hdr_v1){
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM, .gso_type = segments, .gso_size = 10};
    frame.copy.offload.csum_start = start;
    frame.copy.offload.csum_offset = offset;
    return frame;
}

START_TEST(neighbour_discovery_is_never_fragmented)
{
    struct ethernet_frame frame = fragment_frame("ff02::2", IPPROTO_ICMPV6, 0, 0);

    assert_verdict(with_byte(frame, AFTER_IPV6 + 8, ND_ROUTER_SOLICIT), "on the link");
}

START_TEST(offload_fields_must_agree_with_the_headers)
{
    const char *to = _i ? V6 : V4;
    uint16_t start = _i ? AFTER_IPV6 : AFTER_IPV4;
    uint8_t right = _i ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
    uint8_t wrong = _i ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
    struct ethernet_frame tcp = ip_frame(to, TCP, 80), udp = ip_frame(to, UDP, 80);

    assert_verdict(offloaded(tcp, start, 16, right), "passes");
    assert_verdict(offloaded(udp, start, 6, 0), "passes");
    assert_verdict(offloaded(tcp, start, 2, 0), "offload");
    assert_verdict(offloaded(tcp, start - 18, 16, 0), "offload");
    assert_verdict(offloaded(tcp, start, 16, wrong), "offload");
    assert_verdict(offloaded(udp, start, 6, right), "offload");
    assert_verdict(offloaded(ip_frame(to, ICMP, 0), start, 6, 0), "offload");
    assert_verdict(offloaded(fragment_frame(to, UDP, 80, 0), start + 8 * _i, 6, 0), "offload");
    assert_verdict(offloaded(arp_frame(GUEST_IPV4), 0, 12, 0), "offload");
    assert_verdict(offloaded(discovery_frame(ND_ROUTER_SOLICIT, "::", "ff02::2", NULL), 0, 38, 0),
                   "offload");
}

START_TEST(rules_need_the_guests_address)
{
    struct egress_config config = egress_allowing(V4);
    struct error err;

    config.source_count = 0;
    ck_assert_int_eq(filter_init(&filter, &config, (uint8_t[])GUEST_MAC, &err), -1);
    assert_contains(err.message, "source=");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, allow_everything, NULL);
    tcase_add_loop_test(tests, a_rule_is_read_and_written, 0, ARRAY_SIZE(rule_texts));
    tcase_add_loop_test(tests, a_bad_rule_is_refused, 0, ARRAY_SIZE(bad_rules));
    tcase_add_loop_test(tests, only_what_a_rule_allows_passes, 0, ARRAY_SIZE(destinations));
    tcase_add_test(tests, public_leaves_out_the_host_and_all_that_is_local);
    tcase_add_loop_test(tests, no_rule_lets_a_bent_frame_pass, 0, ARRAY_SIZE(bent_frames));
    tcase_add_test(tests, a_frame_cut_anywhere_is_refused);
    tcase_add_loop_test(tests, later_fragments_follow_their_first, 0, 2);
    tcase_add_test(tests, a_first_fragment_must_hold_the_ports);
    tcase_add_test(tests, arp_passes_only_in_the_guests_own_name);
    tcase_add_loop_test(tests, neighbour_discovery_passes_only_in_the_guests_own_name, 0,
                        ARRAY_SIZE(discoveries));
    tcase_add_test(tests, neighbour_discovery_is_never_fragmented);
    tcase_add_loop_test(tests, offload_fields_must_agree_with_the_headers, 0, 2);
    tcase_add_test(tests, rules_need_the_guests_address);
}
