#include "tests/unit/devices/vsock_driver.h"

#include "base/unix_socket.h"

#include <fcntl.h>
#include <stdio.h>

uint32_t cid = 3;
struct vsock_test_packet packet;
static uint8_t *tx_buffer;

void attach(void)
{
    struct error err;

    guest_detach();
    guest_attach(vsock_create(&(struct vsock_config){"v", cid}, &guest.host, &err), &err);
}

void probe(void)
{
    driver_start(0, 64);
    driver_offer_room(RX, 64, BUFFER_BYTES);
    driver_offer_room(EVENT, 8, 4);
    device_run();
}

void set_up(void)
{
    guest_init();
    tx_buffer = guest_alloc(HEADER + PACKET_BYTES, 8);
    attach();
    probe();
}

struct virtio_vsock_hdr header_of(const struct stream *stream, uint16_t op, uint32_t length)
{
    return (struct virtio_vsock_hdr){
        cid, 2, stream->guest_port, stream->host_port,     length, VIRTIO_VSOCK_TYPE_STREAM,
        op,  0, stream->window,     stream->guest_received};
}

/* The header is split, as it may be anywhere. */
void send_raw(struct virtio_vsock_hdr header, uint32_t payload_bytes)
{
    memcpy(tx_buffer, &header, HEADER);
    driver_offer(TX, (struct buffer[]){{tx_buffer, 7}, {tx_buffer + 7, HEADER - 7 + payload_bytes}},
                 2);
    driver_wait_used(TX);
    device_run();
}

void send_op(const struct stream *stream, uint16_t op, uint32_t flags)
{
    struct virtio_vsock_hdr header = header_of(stream, op, 0);

    header.flags = flags;
    send_raw(header, 0);
}

void send_data(struct stream *stream, uint32_t length)
{
    pattern_fill(tx_buffer + HEADER, stream->guest_sent, length);
    stream->guest_sent += length;
    send_raw(header_of(stream, RW, length), length);
}

bool receive(void)
{
    struct used used;

    device_run();
    if (!driver_take_used(RX, &used))
        return false;
    memcpy(&packet, used.data, used.length);
    ck_assert_uint_eq(used.length, HEADER + packet.header.len);
    driver_offer_one(RX, used.data, BUFFER_BYTES, true);
    return true;
}

void expect(const struct stream *stream, uint16_t op)
{
    ck_assert(receive());
    ck_assert_uint_eq(packet.header.op, op);
    ck_assert_uint_eq(packet.header.dst_port, stream->guest_port);
}

void expect_shutdown(const struct stream *stream, uint32_t flags)
{
    expect(stream, SHUTDOWN);
    ck_assert_uint_eq(packet.header.flags, flags);
}

void take_packet(struct stream *stream)
{
    ck_assert(packet.header.op == RW || packet.header.op == CREDIT_UPDATE);
    ck_assert(is_pattern(packet.data, stream->guest_received, packet.header.len));
    stream->guest_received += packet.header.len;
    stream->host_forwarded = packet.header.fwd_cnt;
}

void receive_all(struct stream *stream)
{
    while (receive())
        take_packet(stream);
}

void host_send(struct stream *stream, size_t length)
{
    static uint8_t bytes[PACKET_BYTES];
    ssize_t count = write(stream->fd, pattern_fill(bytes, stream->host_sent, length), length);

    stream->host_sent += count > 0 ? count : 0;
}

int call(const char *greeting)
{
    struct error err;
    int fd = unix_connect("v", &err);

    ck_assert_int_eq(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    write_text(fd, greeting);
    return fd;
}

struct stream answer(int fd, uint32_t port)
{
    struct stream stream = {fd, port, .window = GUEST_WINDOW};
    char expected[32], line[32] = "";

    expect(&stream, REQUEST);
    ck_assert(packet.header.src_cid == 2 && packet.header.dst_cid == cid);
    stream.host_port = packet.header.src_port;
    send_op(&stream, RESPONSE, 0);
    snprintf(expected, sizeof(expected), "OK %u\n", stream.host_port);
    ck_assert_int_gt(read(fd, line, sizeof(line) - 1), 0);
    ck_assert_str_eq(line, expected);
    return stream;
}

struct stream open_stream(uint32_t port)
{
    char greeting[32];

    snprintf(greeting, sizeof(greeting), "CONNECT %u\n", port);
    return answer(call(greeting), port);
}

bool has_ended(int fd)
{
    char byte;

    device_run();
    ssize_t count = read(fd, &byte, 1);
    return count == 0 || (count < 0 && errno == ECONNRESET);
}

uint32_t credit(const struct stream *stream)
{
    return VSOCK_WINDOW_BYTES - ((uint32_t)stream->guest_sent - stream->host_forwarded);
}

/* Sends until the host's socket and the device's buffer are both full. */
void use_up_credit(struct stream *stream)
{
    while (credit(stream) > 0) {
        send_data(stream, min_u64(credit(stream), 50000));
        receive_all(stream);
    }
}
