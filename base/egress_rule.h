/* A rule about the addresses that a guest may reach, for the monitor and the relay. Any thread. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>

#define EGRESS_RULE_TEXT_MAX 72

/* IPv4 addresses are held as ::ffff:a.b.c.d, with 96 added to the prefix. */
struct egress_rule {
    bool any_public; /* Every address but loopback, private, link-local and the host's own. */
    uint8_t address[16];
    uint8_t prefix_bits;
    uint16_t port_first, port_last; /* TCP and UDP. Both 0: any port and any protocol. */
};

/* "public[:PORTS]", "10.0.0.0/8[:PORTS]", "2001:db8::/32", "[2001:db8::/32]:PORTS"; PORTS: N[-M].
 */
int egress_rule_parse(const char *text, struct egress_rule *rule, struct error *err);
void egress_rule_format(const struct egress_rule *rule, char text[EGRESS_RULE_TEXT_MAX]);

/* The host's own, which `public` leaves out. Free `items`. */
struct host_addresses {
    uint8_t (*items)[16];
    size_t count;
};

int host_addresses_gather(struct host_addresses *host, struct error *err);

/* IPv4 is held as in a rule. */
bool address_has_prefix(const uint8_t address[16], const uint8_t prefix[16], unsigned bits);
bool address_is_ipv4(const uint8_t address[16]);
bool address_is_public(const struct host_addresses *host, const uint8_t address[16]);
void address_from_ipv4(uint8_t address[16], const void *ipv4);
void address_format(const uint8_t address[16], char text[INET6_ADDRSTRLEN]);
bool rule_covers(const struct egress_rule *rule, const uint8_t address[16]);
