/* The egress filter, on a frame of any length and content, under any rules. */
#include "proofs/models.h"

#include "devices/net/filter.c"

/* The comparisons of a whole address with the host's own rules are not analysed. */
#define TAKES(name) requires \initialized(name + (0 .. 15));

/*@ TAKES(address) TAKES(prefix) GIVES_A_VERDICT */
bool address_has_prefix(const uint8_t address[16], const uint8_t prefix[16], unsigned bits);
/*@ TAKES(address) GIVES_A_VERDICT */
bool address_is_ipv4(const uint8_t address[16]);
/*@ TAKES(address) GIVES_A_VERDICT */
bool address_is_public(const struct host_addresses *host, const uint8_t address[16]);
/*@ TAKES(address) GIVES_A_VERDICT */
bool rule_covers(const struct egress_rule *rule, const uint8_t address[16]);

void address_from_ipv4(uint8_t address[16], const void *ipv4)
{
    must_be_initialized(ipv4, 4);
    Frama_C_make_unknown((char *)address, 16);
}

int main(void)
{
    static struct filter filter;
    struct frame_copy copy;
    struct packet packet;

    ANY(filter);
    for (unsigned i = 0; i < EGRESS_RULES_MAX; i++)
        filter.config.allowed[i].any_public = anything;
    filter.config.allowed_count = any_up_to(EGRESS_RULES_MAX);
    filter.config.source_count = any_up_to(EGRESS_SOURCES_MAX);
    ANY(copy);
    filter_judge(&filter, &copy, any_up_to(UINT32_MAX), &packet);
    must_be_initialized(&packet.datagram, sizeof(packet.datagram));
    return packet.has_destination + packet.fragment + packet.upkeep + packet.port;
}
