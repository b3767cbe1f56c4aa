/* The net device, on a tap or on passt's socket, with and without the egress filter. */
#include "fuzz/devices/egress_model.h"
#include "fuzz/devices/fuzz_session.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>

#define HEADER_BYTES sizeof(struct virtio_net_hdr_v1)
#define PREFIX_BYTES sizeof(uint32_t)

static struct net_config config;
/* The frame that is on its way to passt. */
static struct {
    uint8_t start[PREFIX_BYTES + FILTER_COPY_BYTES];
    size_t received_bytes;
} partial;

static void judge(const uint8_t *data, size_t length, size_t header_bytes)
{
    struct frame_copy frame = {0};

    memcpy(&frame.offload, data, header_bytes);
    memcpy(frame.bytes, data + header_bytes, min_u64(length - header_bytes, sizeof(frame.bytes)));
    if (config.egress.enabled)
        require_within_policy(&frame);
}

static void receive_on_stream(const uint8_t *data, size_t length)
{
    for (const uint8_t *end = data + length; data < end;) {
        uint32_t prefix;

        memcpy(&prefix, partial.start, PREFIX_BYTES);
        size_t received = partial.received_bytes;
        size_t whole = PREFIX_BYTES + (received < PREFIX_BYTES ? 0 : be32toh(prefix));
        size_t piece = min_u64(whole - received, end - data);
        require(piece > 0 && whole < 128 * KIB, "the stream has lost its framing");
        if (received < sizeof(partial.start))
            memcpy(partial.start + received, data,
                   min_u64(piece, sizeof(partial.start) - received));
        data += piece;
        partial.received_bytes += piece;
        if (whole > PREFIX_BYTES && partial.received_bytes == whole) {
            judge(partial.start + PREFIX_BYTES, whole - PREFIX_BYTES, 0);
            partial.received_bytes = 0;
        }
    }
}

static void receive(const struct host_stream *stream, const uint8_t *data, size_t length)
{
    if (stream->is_tap)
        judge(data, length, host.tap_has_header ? HEADER_BYTES : 0);
    else
        receive_on_stream(data, length);
}

static struct virtio_device *create(struct error *err)
{
    static const char *const names[] = {"tap0", "tap1", "", "a-name-that-is-too-long"};
    unsigned flags = input_byte();

    config = (struct net_config){input_choice(3), .fd = -1, .mac = GUEST_MAC};
    snprintf(config.name, sizeof(config.name), "%s", names[input_choice(ARRAY_SIZE(names))]);
    if (flags & 1)
        config.egress = *policy();
    if ((flags & 0x1c) == 0x1c)
        config.egress.source_count = 0;
    host.tap_has_header = !(flags & 2);
    host.room_bytes = input_room();
    host.receiving = receive;
    config.rx_limit = input_rate_limit();
    config.tx_limit = input_rate_limit();
    partial.received_bytes = 0;

    AUTO_CLOSE int fd = config.backend == NET_TAP_FD ? open(HOST_TAP_PATH, O_RDWR) : -1;
    config.fd = fd;
    return net_create(&config, &guest.host, err);
}

static void request(void)
{
    if (input_choice(2)) {
        struct ethernet_frame frame = input_frame();

        session_offer((struct offered_chain){1, &frame.copy, sizeof(frame.copy),
                                             HEADER_BYTES + frame.length});
    } else {
        session_offer(
            (struct offered_chain){0, .writable_bytes = (input_number() ?: 2048) % (128 * KIB)});
    }
}

static void send_frame(struct host_fd *link)
{
    struct virtio_net_hdr_v1 header = {0};
    size_t length = (input_number() ?: 60) % (300 * KIB);
    uint32_t prefix = htobe32(length);

    header.flags = input_choice(4);
    header.gso_type = input_choice(6);
    input_bend(&prefix, sizeof(prefix));
    if (config.backend == NET_PASST)
        host_send(link, &prefix, sizeof(prefix), sizeof(prefix) + length);
    else
        host_send(link, &header, host.tap_has_header ? HEADER_BYTES : 0, length);
}

static void act(void)
{
    struct host_fd *link = host_pick(HOST_STREAM, 0);
    unsigned action = input_choice(8);
    struct egress_refusal refusal;

    if (action < 4) {
        send_frame(link);
    } else if (action == 4) {
        host_make_room(link, input_room());
    } else if (action == 5) {
        host_shut_down(link, (int)input_choice(3));
    } else if (action == 6) {
        config.rx_limit = input_rate_limit();
        config.tx_limit = input_rate_limit();
        net_set_limits(guest.device, &config.rx_limit, &config.tx_limit);
    } else if (net_take_refusal(guest.device, &refusal)) {
        require(strspn(refusal.destination, "0123456789abcdef.:") == strlen(refusal.destination),
                "a refusal holds the guest's own text");
    }
}

static void start(void)
{
    session_stock(0, 3, 32 * KIB);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    session_run(&(struct target){create, request, act, .start = start}, data, size_bytes);
    return 0;
}
