/* The filter on what a guest sends: nothing passes but what a rule allows. */
#pragma once

#include "base/error.h"

#define EGRESS_RULES_MAX     64
#define EGRESS_SOURCES_MAX   4
#define EGRESS_RULE_TEXT_MAX 72

/* IPv4 addresses are held as ::ffff:a.b.c.d, with 96 added to the prefix. */
struct egress_rule {
    bool any_public; /* Every address but loopback, private, link-local and the host's own. */
    uint8_t address[16];
    uint8_t prefix_bits;
    uint16_t port_first, port_last; /* TCP and UDP. Both 0: any port and any protocol. */
};

struct egress_config {
    bool enabled;
    struct egress_rule allowed[EGRESS_RULES_MAX];
    unsigned allowed_count;
    struct egress_rule sources[EGRESS_SOURCES_MAX]; /* The guest's own; any other is forged. */
    unsigned source_count;
};

/* "public[:PORTS]", "10.0.0.0/8[:PORTS]", "2001:db8::/32", "[2001:db8::/32]:PORTS"; PORTS: N[-M].
 */
int egress_rule_parse(const char *text, struct egress_rule *rule, struct error *err);
void egress_rule_format(const struct egress_rule *rule, char text[EGRESS_RULE_TEXT_MAX]);

struct egress_refusal {
    const char *reason;   /* A static text. */
    char destination[48]; /* Empty if the frame had none that could be read. */
    uint16_t port;
    uint8_t protocol;
};
