/*
 * The egress filter at work: it judges a private copy of a frame's first bytes, which the device
 * then sends in place of the guest's. But for set-up, this is for the device's thread.
 */
#pragma once

#include "devices/net.h"

#include <linux/virtio_net.h>
#include <netinet/in.h>

/* The longest headers that can pass, and all of a neighbour-discovery message, fit in this. */
#define FILTER_COPY_BYTES    160
#define FILTER_DATAGRAMS_MAX 16

/* The start of a frame as it lies in a buffer. */
struct frame_copy {
    struct virtio_net_hdr_v1 offload;
    uint8_t bytes[FILTER_COPY_BYTES];
};

/* What the fragments of one datagram have in common. */
struct datagram {
    uint8_t source[16], destination[16];
    uint32_t id, protocol;
};

struct filter {
    struct egress_config config;
    uint8_t mac[NET_MAC_BYTES];
    uint8_t link_local[16]; /* The one that follows from the MAC. */
    struct host_addresses host;
    struct datagram datagrams[FILTER_DATAGRAMS_MAX]; /* The latest whose first fragment passed. */
    unsigned next_datagram;
};

/* What was read of a frame, as far as it could be. */
struct packet {
    struct datagram datagram;
    bool has_destination;
    bool fragment, later_fragment;
    uint16_t port;
    /* A solicitation or a multicast report, which the guest's kernel sends of its own accord. */
    bool upkeep;
};

/* Set-up. `filter` starts as zeros. */
int filter_init(struct filter *filter, const struct egress_config *config,
                const uint8_t mac[NET_MAC_BYTES], struct error *err);
void filter_destroy(struct filter *filter);

/* Returns why a frame of `length` bytes may not leave, or NULL. It may correct `copy->offload`. */
const char *filter_judge(struct filter *filter, struct frame_copy *copy, size_t length,
                         struct packet *packet);
