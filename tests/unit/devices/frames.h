/* Well-formed frames from a guest, for the egress filter's tests and fuzzers to bend. */
#pragma once

#include "devices/net/filter.h"

#define GUEST_MAC        {2, 0, 0, 0, 0, 1}
#define GUEST_IPV4       "10.0.2.15"
#define GUEST_IPV6       "fd00::15"
#define GUEST_LINK_LOCAL "fe80::ff:fe00:1"

/* Where the layers start. */
enum {
    AT_IP = 14,
    AFTER_IPV4 = AT_IP + 20,
    AFTER_IPV6 = AT_IP + 40,
};

struct ethernet_frame {
    struct frame_copy copy;
    size_t length;
};

/* A configuration for that guest, from rules that blanks set apart. */
struct egress_config egress_allowing(const char *rules);

/* From the guest's address of the same family, with 40 bytes after the IP header. */
struct ethernet_frame ip_frame(const char *destination, uint8_t protocol, uint16_t port);
/* The same as a fragment, at `offset` in a datagram that has more. */
struct ethernet_frame fragment_frame(const char *destination, uint8_t protocol, uint16_t port,
                                     uint16_t offset);
struct ethernet_frame arp_frame(const char *sender);
/* A neighbour solicitation or the like, with the guest's MAC as its option. */
struct ethernet_frame discovery_frame(uint8_t type, const char *source, const char *destination,
                                      const char *target);
