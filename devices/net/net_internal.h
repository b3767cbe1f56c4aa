/* What the parts of the net device share (virtio 1.2, section 5.1). For the device's thread. */
#pragma once

#include "devices/backlog.h"
#include "devices/limiter.h"
#include "devices/net/filter.h"
#include "virtio/batch.h"

#define NET_HEADER_BYTES sizeof(struct virtio_net_hdr_v1)
/* The largest IP packet, in Ethernet with a VLAN tag. */
#define NET_FRAME_MAX_BYTES (ETH_HLEN + 4 + 65535)
#define NET_BACKLOG_BYTES   (256 * KIB)
#define NET_REFUSALS_MAX    16
/* Up to here, copying a frame for write() costs less than the host's gathering it in writev(). */
#define NET_SMALL_FRAME_BYTES (2 * KIB)
/*
 * Older passt loses its place if a read ends inside a frame, and would then take the guest's
 * payload for frames that were never judged. So each frame is a write of its own, and small enough
 * that a Unix socket takes it whole or not at all.
 */
#define NET_STREAM_FRAME_MAX_BYTES (32 * KIB)

enum {
    NET_QUEUE_RX,
    NET_QUEUE_TX,
    NET_QUEUE_COUNT
};

struct net {
    struct virtio_device device;
    struct virtio_watch link;
    bool is_stream;          /* passt's socket, and not a tap. */
    bool stream_ended;       /* Nothing more can be read from it. */
    bool stream_torn;        /* It took part of a frame after all, so nothing more may follow. */
    size_t tap_header_bytes; /* 0 for a tap that was opened without offloads. */
    struct limiter rx_limiter, tx_limiter;

    /* From a stream: its bytes. From a tap: one frame that is waiting for buffers. */
    struct backlog incoming;
    struct virtio_net_hdr_v1 incoming_header;

    struct filter filter;
    uint64_t refusals_since_ns;
    unsigned refusals_offered;                        /* Since then. */
    struct egress_refusal refusals[NET_REFUSALS_MAX]; /* These two are under the device's lock. */
    unsigned refusal_count;

    struct net_memory {
        struct virtq_chain chain;
        struct virtq_batch batch;
        struct iovec parts[VIRTQ_BATCH_PARTS_MAX + 2];
        _Alignas(64) uint8_t small_frame[NET_SMALL_FRAME_BYTES];
        uint8_t incoming[NET_BACKLOG_BYTES];
    } *memory;
};

/* Each returns whether it has stopped for want of the link, which is then worth watching. */
bool net_receive(struct net *net);
bool net_transmit(struct net *net);
