/*
 * One stream between a host thread and the guest, which has Linux's buffers and window. The plain
 * socket has two such host threads.
 */
#include "base/unix_socket.h"
#include "devices/vsock/vsock_internal.h"
#include "tests/bench/io/native.h"
#include "tests/bench/io/pump.h"

#include <string.h>
#include <sys/socket.h>

#define GUEST_CID          3
#define PORT               52
#define GUEST_WINDOW_BYTES (256 * KIB)
#define RX_BUFFER_BYTES    4096
#define PACKET_MAX_BYTES   (64 * KIB)
#define TX_PACKETS         8

struct host_end {
    int fd;
    bool sends;
    uint64_t until_ns, moved_bytes;
    pthread_t thread;
};

struct guest_end {
    uint64_t sent_bytes, received_bytes, told_bytes;
    uint32_t host_window_bytes, host_forwarded_bytes;
    uint8_t *packets[TX_PACKETS];
    unsigned packets_sent, packets_done;
};

static void *run_host_end(void *argument)
{
    struct host_end *host = argument;

    host->moved_bytes = host->sends ? pump_send(host->fd, UINT64_MAX, host->until_ns)
                                    : pump_receive(host->fd, UINT64_MAX);
    return NULL;
}

static void begin(struct host_end *host)
{
    host->until_ns = native_begin();
    if (host->fd < 0 || pthread_create(&host->thread, NULL, run_host_end, host) != 0)
        errx(1, "cannot start the host's end");
}

static uint64_t finish(struct host_end *host, uint64_t moved_bytes)
{
    pthread_join(host->thread, NULL);
    if (host->moved_bytes != moved_bytes)
        errx(1, "the two ends disagree about the stream's length");
    return moved_bytes;
}

static void send_packet(struct guest_end *end, uint16_t op, uint32_t length)
{
    struct virtio_vsock_hdr header = {
        .src_cid = GUEST_CID,
        .dst_cid = VSOCK_HOST_CID,
        .src_port = PORT,
        .dst_port = PORT,
        .len = length,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = op,
        .flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? VIRTIO_VSOCK_SHUTDOWN_SEND : 0,
        .buf_alloc = GUEST_WINDOW_BYTES,
        .fwd_cnt = end->received_bytes,
    };

    /* The device completes them in order. */
    for (; end->packets_sent - end->packets_done == TX_PACKETS; end->packets_done++)
        driver_wait_used(VSOCK_QUEUE_TX);
    uint8_t *packet = end->packets[end->packets_sent++ % TX_PACKETS];
    memcpy(packet, &header, sizeof(header));
    driver_offer_one(VSOCK_QUEUE_TX, packet, sizeof(header) + length, false);
    end->sent_bytes += length;
    end->told_bytes = end->received_bytes;
}

/* Waits for a packet, and returns its operation. */
static uint16_t receive_packet(struct guest_end *end)
{
    struct used used = driver_wait_used(VSOCK_QUEUE_RX);
    struct virtio_vsock_hdr header;

    memcpy(&header, used.data, sizeof(header));
    driver_offer_again(VSOCK_QUEUE_RX, used.head);
    if (header.op == VIRTIO_VSOCK_OP_RST)
        errx(1, "the stream was reset");
    end->received_bytes += header.len;
    end->host_window_bytes = min_u64(header.buf_alloc, GUEST_WINDOW_BYTES);
    end->host_forwarded_bytes = header.fwd_cnt;
    return header.op;
}

/* Returns the host's socket. */
static int connect_ends(struct guest_end *end)
{
    struct error error;
    AUTO_CLOSE int listener = unix_listen("vsock_52", &error);

    if (listener < 0)
        errx(1, "%s", error.message);
    native_start(vsock_create(&(struct vsock_config){"vsock", GUEST_CID}, &guest.host, &error),
                 JAIL_VSOCK, &error);
    driver_offer_room(VSOCK_QUEUE_RX, VIRTQ_SIZE_MAX, RX_BUFFER_BYTES);
    for (unsigned i = 0; i < TX_PACKETS; i++) {
        size_t size_bytes = VSOCK_HEADER_BYTES + PACKET_MAX_BYTES;

        end->packets[i] = memset(guest_alloc(size_bytes, 4096), 1, size_bytes);
    }
    send_packet(end, VIRTIO_VSOCK_OP_REQUEST, 0);
    receive_packet(end);
    return accept(listener, NULL, NULL);
}

uint64_t vsock_from_guest(void)
{
    struct guest_end end = {0};
    struct host_end host = {connect_ends(&end)};

    for (begin(&host); !native_is_over();) {
        uint32_t credit_bytes =
            end.host_window_bytes - ((uint32_t)end.sent_bytes - end.host_forwarded_bytes);

        if (credit_bytes > 0)
            send_packet(&end, VIRTIO_VSOCK_OP_RW, min_u64(credit_bytes, PACKET_MAX_BYTES));
        else
            receive_packet(&end);
    }
    send_packet(&end, VIRTIO_VSOCK_OP_SHUTDOWN, 0);
    return finish(&host, end.sent_bytes);
}

uint64_t vsock_to_guest(void)
{
    struct guest_end end = {0};
    struct host_end host = {connect_ends(&end), .sends = true};

    /* Linux gives credit when its reader has caught up, or the window is nearly shut. */
    for (begin(&host); receive_packet(&end) != VIRTIO_VSOCK_OP_SHUTDOWN;) {
        if (driver_used_count(VSOCK_QUEUE_RX) == 0 ||
            end.received_bytes - end.told_bytes > GUEST_WINDOW_BYTES - PACKET_MAX_BYTES)
            send_packet(&end, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
    }
    return finish(&host, end.received_bytes);
}

uint64_t unix_stream(void)
{
    int pair[2] = {-1, -1};

    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    struct host_end host = {pair[0], .sends = true};
    begin(&host);
    return finish(&host, pump_receive(pair[1], UINT64_MAX));
}
