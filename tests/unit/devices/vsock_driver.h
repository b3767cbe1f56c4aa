/* Both ends of vsock connections, for the tests. A device is attached at the socket "v". */
#pragma once

#include "devices/vsock.h"
#include "tests/unit/devices/checks.h"

#include <linux/virtio_vsock.h>

#define HEADER       sizeof(struct virtio_vsock_hdr)
#define BUFFER_BYTES 4096
#define PACKET_BYTES (64 * KIB)
#define GUEST_WINDOW (256 * KIB)

enum {
    RX,
    TX,
    EVENT
};

/* In the specification's order. */
enum {
    REQUEST = VIRTIO_VSOCK_OP_REQUEST,
    RESPONSE,
    RST,
    SHUTDOWN,
    RW,
    CREDIT_UPDATE,
    CREDIT_REQUEST
};

/* Both ends of a connection. Each way carries the pattern. */
struct stream {
    int fd;
    uint32_t guest_port, host_port;
    uint32_t window, host_forwarded;
    uint64_t guest_sent, guest_received, host_sent, host_received;
};

struct vsock_test_packet {
    struct virtio_vsock_hdr header;
    uint8_t data[BUFFER_BYTES];
};

extern uint32_t cid;
extern struct vsock_test_packet packet; /* The latest that the guest received. */

void attach(void);
void probe(void);
void set_up(void);
struct virtio_vsock_hdr header_of(const struct stream *stream, uint16_t op, uint32_t length);
void send_raw(struct virtio_vsock_hdr header, uint32_t payload_bytes);
void send_op(const struct stream *stream, uint16_t op, uint32_t flags);
void send_data(struct stream *stream, uint32_t length);
bool receive(void);
void expect(const struct stream *stream, uint16_t op);
void expect_shutdown(const struct stream *stream, uint32_t flags);
void take_packet(struct stream *stream);
void receive_all(struct stream *stream);
void host_send(struct stream *stream, size_t length);
int call(const char *greeting);
struct stream answer(int fd, uint32_t port);
struct stream open_stream(uint32_t port);
bool has_ended(int fd);
uint32_t credit(const struct stream *stream);
void use_up_credit(struct stream *stream);
