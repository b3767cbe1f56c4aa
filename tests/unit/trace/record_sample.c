/*
 * record-sample NAME FILE [LIMIT]: records a short life of one device, with its thread and real
 * back ends in the current directory, but with no KVM. Each ends in a fault and a reset.
 */
#include "base/io.h"
#include "base/unix_socket.h"
#include "devices/block.h"
#include "devices/console.h"
#include "devices/vsock.h"
#include "tests/unit/devices/driver.h"
#include "tests/unit/devices/frames.h"
#include "tools/trace/trace_file.h"

#include <assert.h>
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_vsock.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define QUEUE_SIZE 8
#define GUEST_CID  3

static const struct rate_limit_config loose_limit = {.operations = {1000, 1}};
static struct error error;

static void start(struct virtio_device *device)
{
    guest_attach(device, &error);
    guest_start_thread();
    driver_start(0, QUEUE_SIZE);
}

static void send_and_wait(unsigned queue, const void *bytes, uint32_t length)
{
    driver_offer_one(queue, guest_copy(bytes, length), length, false);
    driver_wait_used(queue);
}

static void expect_bytes(int fd, const char *text)
{
    char bytes[64];
    ssize_t length = (ssize_t)strlen(text);

    assert(read_full(fd, bytes, length) == length && memcmp(bytes, text, length) == 0);
}

static int accept_one(int listener)
{
    poll(&(struct pollfd){listener, POLLIN}, 1, -1);
    return accept(listener, NULL, NULL);
}

static void disk_request(uint32_t type, uint64_t sector, const void *data, uint32_t length)
{
    struct virtio_blk_outhdr header = {.type = type, .sector = sector};
    uint8_t *status = guest_alloc(1, 1);
    struct buffer buffers[] = {
        {guest_copy(&header, sizeof(header)), sizeof(header)},
        {data ? guest_copy(data, length) : guest_alloc(length, 1), length, !data},
        {status, 1, true},
    };

    driver_offer_indirect(0, buffers, ARRAY_SIZE(buffers));
    driver_wait_used(0);
    assert(*status == VIRTIO_BLK_S_OK);
}

static void make_disk(const char *path, off_t size_bytes)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    assert(ftruncate(fd, size_bytes) == 0);
}

static void use_disk(enum block_engine engine)
{
    struct block_config config = {.path = "disk", .serial = "sample", .engine = engine};
    struct virtio_blk_discard_write_zeroes range = {.num_sectors = 1};
    const char sector[512] = "on the disk";

    make_disk("disk", sizeof(sector) + 100);
    make_disk("other", 4 * sizeof(sector));
    start(block_create(&config, true, &guest.host, &error));
    disk_request(VIRTIO_BLK_T_OUT, 0, sector, sizeof(sector));
    disk_request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0);
    block_set_limit(guest.device, &loose_limit);
    device_settle();
    disk_request(VIRTIO_BLK_T_IN, 0, NULL, 2 * sizeof(sector));
    disk_request(VIRTIO_BLK_T_DISCARD, 0, &range, sizeof(range));
    disk_request(VIRTIO_BLK_T_GET_ID, 0, NULL, VIRTIO_BLK_ID_BYTES);

    assert(block_swap(guest.device, &(struct block_config){.path = "missing"}, &error) < 0);
    assert(block_swap(guest.device, &(struct block_config){.path = "other"}, &error) == 0);
    device_settle();
    disk_request(VIRTIO_BLK_T_IN, 3, NULL, sizeof(sector));
}

static void use_ring_disk(void)
{
    use_disk(BLOCK_ENGINE_URING);
}

static void use_sync_disk(void)
{
    use_disk(BLOCK_ENGINE_SYNC);
}

static void use_net(void)
{
    struct net_config config = {NET_PASST, "link", .mac = GUEST_MAC,
                                .egress = egress_allowing("public:443")};
    int listener = unix_listen("link", &error);
    struct {
        uint32_t length;
        char frame[60];
    } incoming = {htobe32(sizeof(incoming.frame)), "a frame for the guest"};

    start(net_create(&config, &guest.host, &error));
    net_set_limits(guest.device, &loose_limit, &loose_limit);
    device_settle();
    for (uint16_t port = 442; port <= 443; port++) {
        struct ethernet_frame frame = ip_frame("1.2.3.4", IPPROTO_TCP, port);

        send_and_wait(1, &frame.copy, sizeof(frame.copy.offload) + frame.length);
    }
    driver_offer_room(0, 1, 200);
    assert(write_full(accept_one(listener), &incoming, sizeof(incoming)) == 0);
    driver_wait_used(0);
}

static void send_packet(uint32_t host_port, uint16_t op, const char *text)
{
    struct PACKED {
        struct virtio_vsock_hdr header;
        char text[16];
    } packet = {{GUEST_CID, 2, 7, host_port, strlen(text), VIRTIO_VSOCK_TYPE_STREAM, op,
                 VIRTIO_VSOCK_SHUTDOWN_SEND, 1000}};

    memcpy(packet.text, text, strlen(text));
    send_and_wait(1, &packet, sizeof(packet.header) + strlen(text));
}

static struct virtio_vsock_hdr receive_packet(uint16_t op)
{
    struct virtio_vsock_hdr header;

    driver_offer_room(0, 1, 100);
    memcpy(&header, driver_wait_used(0).data, sizeof(header));
    assert(header.op == op);
    return header;
}

/* As after a snapshot: the first device is saved before it has run, and leaves no record. */
static void use_vsock(void)
{
    struct vsock_config config = {"vsock", GUEST_CID};
    struct state state = {guest.saved, sizeof(guest.saved)};
    int listener = unix_listen("vsock_5", &error);

    guest_attach(vsock_create(&config, &guest.host, &error), &error);
    driver_negotiate(0);
    driver_set_up_queues(QUEUE_SIZE);
    driver_finish();
    virtio_device_state(guest.device, &state);
    guest.saved_bytes = state.position;
    guest_detach();
    guest_attach(vsock_create(&config, &guest.host, &error), &error);
    assert(!device_load());
    guest_start_thread();
    device_enter(VIRTIO_RUNNING);
    driver_offer_room(2, 1, 4);
    driver_wait_used(2);
    driver_offer_room(2, 1, 4);

    send_packet(6, VIRTIO_VSOCK_OP_REQUEST, "");
    receive_packet(VIRTIO_VSOCK_OP_RST);
    send_packet(5, VIRTIO_VSOCK_OP_REQUEST, "");
    receive_packet(VIRTIO_VSOCK_OP_RESPONSE);
    send_packet(5, VIRTIO_VSOCK_OP_RW, "to the host");
    send_packet(5, VIRTIO_VSOCK_OP_SHUTDOWN, "");
    expect_bytes(accept_one(listener), "to the host");

    int client = unix_connect("vsock", &error);
    assert(write_full(client, "CONNECT 7\n", strlen("CONNECT 7\n")) == 0);
    send_packet(receive_packet(VIRTIO_VSOCK_OP_REQUEST).src_port, VIRTIO_VSOCK_OP_RESPONSE, "");
    expect_bytes(client, "OK ");
    assert(write_full(client, "to the guest", strlen("to the guest")) == 0);
    receive_packet(VIRTIO_VSOCK_OP_RW);
}

static void use_console(void)
{
    static const char output[] = "hello, \"host\"\n", control[] = "\033]0;a title\a";

    start(console_create(&(struct console_config){CONSOLE_SOCKET, "console"}, NULL, &guest.host,
                         &error));
    int client = unix_connect("console", &error);
    send_and_wait(1, output, strlen(output));
    expect_bytes(client, output);
    send_and_wait(1, control, strlen(control));
    expect_bytes(client, control);
    console_resize(guest.device, 80, 24);
    device_settle();
    assert(read_register(VIRTIO_MMIO_CONFIG) == (80 | 24 << 16));
    driver_offer_room(0, 1, 16);
    assert(write_full(client, "typed", strlen("typed")) == 0);
    driver_wait_used(0);
}

int main(int argc, char **argv)
{
    static const struct sample {
        const char *name;
        void (*use)(void);
    } samples[] = {
        {"ring-disk", use_ring_disk}, {"sync-disk", use_sync_disk}, {"net", use_net},
        {"vsock", use_vsock},         {"console", use_console},     {0},
    };
    const struct sample *sample = samples;

    while (argc >= 3 && sample->name && strcmp(sample->name, argv[1]) != 0)
        sample++;
    if (argc < 3 || !sample->name)
        errx(2, "usage: record-sample ring-disk|sync-disk|net|vsock|console FILE [LIMIT]");
    if (trace_file_open(argv[2], argc > 3 ? strtoull(argv[3], NULL, 0) : MIB, &error) < 0 ||
        trace_file_claim(&error) < 0)
        errx(1, "%s", error.message);
    guest_init();
    sample->use();

    driver_publish(guest.device->ops->queue_count > 1, QUEUE_SIZE);
    write_register(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    while (!virtio_device_take_fault(guest.device)) {
        poll(&(struct pollfd){guest.host.control_fd, POLLIN}, 1, -1);
        take_signal(guest.host.control_fd);
    }
    write_register(VIRTIO_MMIO_STATUS, 0);
    device_enter(VIRTIO_FLUSHED);
    _exit(trace_file_close(0) < 0);
}
