/* One frame from the guest, from its chain to the write. analyse_filter.c has the filter. */
#define READS_ONLY_INTO_INITIALIZED_MEMORY
#include "proofs/models.h"

/* Both buffers lie inside a larger structure, whose end is all that Frama-C would check. */
#define write(fd, bytes, length) (assert((length) <= NET_SMALL_FRAME_BYTES), (ssize_t)anything)
#define writev(fd, list, count)  (assert((count) <= ARRAY_SIZE(net->memory->parts)), (ssize_t)anything)

#include "devices/net/transmit.c"

/*@ GIVES_A_VERDICT */
bool limiter_admits(struct limiter *limiter, struct virtio_device *device);
/*@ assigns \nothing; */
void limiter_charge(struct limiter *limiter, const struct virtio_device *device,
                    uint64_t operations, uint64_t size_bytes);
/*@ assigns \result \from \nothing; */
uint64_t virtio_now_ns(const struct virtio_device *device);
/*@ requires \initialized(address + (0 .. 15)) && \valid(text + (0 .. INET6_ADDRSTRLEN - 1));
    assigns text[0 .. INET6_ADDRSTRLEN - 1] \from \nothing; */
void address_format(const uint8_t address[16], char text[INET6_ADDRSTRLEN]);

const char *filter_judge(struct filter *filter, struct frame_copy *copy, size_t length,
                         struct packet *packet)
{
    must_be_initialized(copy, sizeof(*copy));
    ANY(copy->offload.hdr_len), ANY(*packet);
    packet->has_destination = anything, packet->fragment = anything, packet->upkeep = anything;
    return anything ? "refused" : NULL;
}

int main(void)
{
    static const struct virtio_host host;
    static struct net net;
    static struct net_memory memory;

    ANY(net.device.features), ANY(net.device.counters), ANY(net.link.ready);
    ANY(net.refusals_since_ns), ANY(net.refusals_offered);
    net.refusal_count = any_up_to(NET_REFUSALS_MAX);
    net.is_stream = anything, net.stream_torn = anything, net.filter.config.enabled = anything;
    net.tap_header_bytes = any_up_to(NET_HEADER_BYTES);
    net.device.host = &host;
    net.memory = &memory;
    transmit_next(&net);
    return 0;
}
