#include "base/egress_rule.h"

#include "base/units.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#define MAPPED_PREFIX_BITS 96
#define IPV4(a, b, c, d, bits)                                                                     \
    {.address = {[10] = 0xff, 0xff, a, b, c, d}, .prefix_bits = MAPPED_PREFIX_BITS + (bits)}

static const struct egress_rule all_ipv4 = IPV4(0, 0, 0, 0, 0);
static const struct egress_rule global_ipv6 = {.address = {0x20}, .prefix_bits = 3};
static const struct egress_rule nat64 = {.address = {0, 0x64, 0xff, 0x9b}, .prefix_bits = 96};

/* What lies within those and is not public. */
static const struct egress_rule not_public[] = {
    IPV4(0, 0, 0, 0, 8),        /* This network. */
    IPV4(10, 0, 0, 0, 8),       /* Private. */
    IPV4(100, 64, 0, 0, 10),    /* Carrier-grade NAT, and overlay networks. */
    IPV4(127, 0, 0, 0, 8),      /* Loopback. */
    IPV4(168, 63, 129, 16, 32), /* Azure's host agent. */
    IPV4(169, 254, 0, 0, 16),   /* Link-local, with the clouds' metadata services. */
    IPV4(172, 16, 0, 0, 12),    /* Private. */
    IPV4(192, 0, 0, 0, 24),     /* Protocol assignments. */
    IPV4(192, 88, 99, 0, 24),   /* 6to4 relays. */
    IPV4(192, 168, 0, 0, 16),   /* Private. */
    IPV4(198, 18, 0, 0, 15),    /* Benchmarks, and used as private. */
    IPV4(224, 0, 0, 0, 3),      /* Multicast, reserved and broadcast. */
    {.address = {0x20, 0x01}, .prefix_bits = 23}, /* Protocol assignments, with Teredo. */
    {.address = {0x20, 0x02}, .prefix_bits = 16}, /* 6to4. */
};

bool address_has_prefix(const uint8_t address[16], const uint8_t prefix[16], unsigned bits)
{
    unsigned whole = bits / 8;

    return memcmp(address, prefix, whole) == 0 &&
           (bits % 8 == 0 || (address[whole] ^ prefix[whole]) >> (8 - bits % 8) == 0);
}

bool address_is_ipv4(const uint8_t address[16])
{
    return address_has_prefix(address, all_ipv4.address, MAPPED_PREFIX_BITS);
}

void address_from_ipv4(uint8_t address[16], const void *ipv4)
{
    memcpy(address, all_ipv4.address, 12);
    memcpy(address + 12, ipv4, 4);
}

void address_format(const uint8_t address[16], char text[INET6_ADDRSTRLEN])
{
    bool ipv4 = address_is_ipv4(address);

    inet_ntop(ipv4 ? AF_INET : AF_INET6, ipv4 ? address + 12 : address, text, INET6_ADDRSTRLEN);
}

/* "::/0" holds the mapped addresses in name only: it means IPv6. */
bool rule_covers(const struct egress_rule *rule, const uint8_t address[16])
{
    return address_has_prefix(address, rule->address, rule->prefix_bits) &&
           (rule->prefix_bits >= MAPPED_PREFIX_BITS || !address_is_ipv4(address));
}

bool address_is_public(const struct host_addresses *host, const uint8_t address[16])
{
    uint8_t translated[16];

    if (rule_covers(&nat64, address)) {
        address_from_ipv4(translated, address + 12);
        address = translated;
    }
    for (size_t i = 0; i < ARRAY_SIZE(not_public); i++) {
        if (rule_covers(&not_public[i], address))
            return false;
    }
    for (size_t i = 0; i < host->count; i++) {
        if (memcmp(host->items[i], address, 16) == 0)
            return false;
    }
    return address_is_ipv4(address) || rule_covers(&global_ipv6, address);
}

int host_addresses_gather(struct host_addresses *host, struct error *err)
{
    struct ifaddrs *list;
    size_t count = 1;

    if (getifaddrs(&list) < 0)
        return error_host(err, "cannot list the host's addresses, which `public` leaves out: %m");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
        count++;
    host->items = calloc(count, sizeof(*host->items));

    for (const struct ifaddrs *entry = list; entry && host->items; entry = entry->ifa_next) {
        const void *address = entry->ifa_addr;
        int family = address ? entry->ifa_addr->sa_family : AF_UNSPEC;

        if (family == AF_INET)
            address_from_ipv4(host->items[host->count++],
                              &((const struct sockaddr_in *)address)->sin_addr);
        else if (family == AF_INET6)
            memcpy(host->items[host->count++], &((const struct sockaddr_in6 *)address)->sin6_addr,
                   16);
    }
    freeifaddrs(list);
    return host->items ? 0 : error_host(err, "no memory for the host's addresses");
}

/* Ends `text` at the first `separator`, and returns what followed it, or NULL. */
static char *split(char *text, char separator)
{
    char *found = strchr(text, separator);

    if (found)
        *found++ = '\0';
    return found;
}

static int parse_ports(char *text, struct egress_rule *rule, struct error *err)
{
    const char *last_text = split(text, '-');
    uint64_t first, last;

    if (parse_number(text, 1, UINT16_MAX, &first, err) < 0 ||
        parse_number(last_text ? last_text : text, first, UINT16_MAX, &last, err) < 0)
        return error_prefix(err, "port");
    rule->port_first = first;
    rule->port_last = last;
    return 0;
}

static int parse_network(char *text, struct egress_rule *rule, struct error *err)
{
    const char *bits_text = split(text, '/');
    struct in_addr ipv4;
    uint64_t most_bits = 128;

    if (inet_pton(AF_INET, text, &ipv4) == 1) {
        address_from_ipv4(rule->address, &ipv4);
        most_bits = 32;
    } else if (inet_pton(AF_INET6, text, rule->address) != 1) {
        return error_arguments(err, "not an address; write public, 192.0.2.0/24:443 or "
                                    "[2001:db8::/32]:443");
    }

    uint64_t bits = most_bits;
    if (bits_text && parse_number(bits_text, 0, most_bits, &bits, err) < 0)
        return error_prefix(err, "prefix length");
    rule->prefix_bits = 128 - most_bits + bits;
    return 0;
}

static int parse_rule(char *text, struct egress_rule *rule, struct error *err)
{
    char *ports = NULL;

    if (text[0] == '[') {
        ports = split(++text, ']');
        if (!ports || (*ports != '\0' && *ports != ':'))
            return error_arguments(err, "write an IPv6 rule with a port as [2001:db8::/32]:443");
        ports = split(ports, ':');
    } else if (strchr(text, ':') == strrchr(text, ':')) {
        ports = split(text, ':');
    }
    rule->any_public = strcmp(text, "public") == 0;
    if (!rule->any_public && parse_network(text, rule, err) < 0)
        return -1;
    return ports ? parse_ports(ports, rule, err) : 0;
}

int egress_rule_parse(const char *text, struct egress_rule *rule, struct error *err)
{
    char copy[EGRESS_RULE_TEXT_MAX];

    *rule = (struct egress_rule){0};
    if (strlen(text) >= sizeof(copy))
        return error_arguments(err, "rule \"%.40s...\" is longer than the limit of %zu bytes", text,
                               sizeof(copy) - 1);
    memcpy(copy, text, strlen(text) + 1);
    return parse_rule(copy, rule, err) < 0 ? error_prefix(err, "rule \"%s\"", text) : 0;
}

void egress_rule_format(const struct egress_rule *rule, char text[EGRESS_RULE_TEXT_MAX])
{
    char address[INET6_ADDRSTRLEN] = "public";
    char bits[sizeof("/255")] = "";
    char ports[sizeof(":65535-65535")] = "";
    bool ipv4 = address_is_ipv4(rule->address) && rule->prefix_bits >= MAPPED_PREFIX_BITS;
    bool brackets = !rule->any_public && !ipv4 && rule->port_last != 0;

    if (ipv4)
        address_format(rule->address, address);
    else if (!rule->any_public)
        inet_ntop(AF_INET6, rule->address, address, sizeof(address));
    if (!rule->any_public && rule->prefix_bits < 128)
        snprintf(bits, sizeof(bits), "/%u",
                 (uint8_t)(rule->prefix_bits - (ipv4 ? MAPPED_PREFIX_BITS : 0)));
    if (rule->port_first != rule->port_last)
        snprintf(ports, sizeof(ports), ":%u-%u", rule->port_first, rule->port_last);
    else if (rule->port_last != 0)
        snprintf(ports, sizeof(ports), ":%u", rule->port_last);
    snprintf(text, EGRESS_RULE_TEXT_MAX, "%s%s%s%s%s", brackets ? "[" : "", address, bits,
             brackets ? "]" : "", ports);
}
