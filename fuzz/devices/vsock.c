/* vsock, with a few sockets on the host and one port that listens there. */
#include "devices/vsock.h"
#include "base/unix_socket.h"
#include "fuzz/devices/session.h"

#include <assert.h>
#include <linux/virtio_vsock.h>
#include <sys/socket.h>

#define CID        3
#define PEER_COUNT 4
#define HEADER     sizeof(struct virtio_vsock_hdr)

static struct vsock_config config = {.cid = CID};
static int listener_fd, peers[PEER_COUNT];

static void attach(uint8_t variant)
{
    struct error err;

    (void)variant;
    guest_attach(vsock_create(&config, &guest.host, &err), &err);
}

static void send_packet(void)
{
    struct virtio_vsock_hdr header = {CID, 2, .type = VIRTIO_VSOCK_TYPE_STREAM};
    unsigned port = input_choice(8);

    /* Ports 0 and 1 are the host's to listen on; the others are those that it connects from. */
    header.dst_port = port < 2 ? port : BIT(30) + port - 2;
    header.src_port = input_choice(2);
    header.op = input_choice(8);
    header.len = input_number() % (256 * KIB);
    header.flags = input_choice(4);
    header.buf_alloc = input_number();
    size_t length = HEADER + header.len;
    input_bend(&header, sizeof(header));
    session_offer(1, &header, HEADER, input_choice(16) == 15 ? input_byte() : length, 0);
}

static void request(void)
{
    unsigned kind = input_choice(8);

    if (kind < 4)
        send_packet();
    else if (kind < 7)
        session_offer(0, NULL, 0, 0, HEADER + input_number() % (128 * KIB));
    else
        session_offer(2, NULL, 0, 0, input_choice(8));
}

static void host(void)
{
    static uint8_t bytes[256 * KIB];
    int *peer = &peers[input_choice(PEER_COUNT)];
    size_t length = input_number() % sizeof(bytes);
    char greeting[48] = "CONNECT 0\n";
    struct error err;

    switch (input_choice(6)) {
    case 0:
        close_fd(peer);
        *peer = unix_connect(config.path, &err);
        input_bend(greeting, sizeof(greeting));
        send(*peer, greeting, (length + 10) % sizeof(greeting), MSG_DONTWAIT);
        break;
    case 1:
        close_fd(peer);
        *peer = accept(listener_fd, NULL, NULL);
        break;
    case 2:
        send(*peer, bytes, length, MSG_DONTWAIT);
        break;
    case 3:
        recv(*peer, bytes, length, MSG_DONTWAIT);
        break;
    case 4:
        shutdown(*peer, (int)(length % 3));
        break;
    default:
        close_fd(peer);
        break;
    }
}

static void used(unsigned queue, const struct used *chain)
{
    const struct virtio_vsock_hdr *header = (const void *)chain->data;

    if (queue == 0)
        assert(chain->length == HEADER + header->len &&
               (header->len > 0) == (header->op == VIRTIO_VSOCK_OP_RW));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    char port_path[PATH_MAX];
    struct error err;

    session_path(config.path, sizeof(config.path), "vsock");
    session_path(port_path, sizeof(port_path), "vsock_0");
    listener_fd = unix_listen(port_path, &err);
    assert(listen(listener_fd, 1) == 0);
    for (unsigned i = 0; i < PEER_COUNT; i++)
        peers[i] = -1;
    session_run(&(struct target){attach, request, host, used}, data, size_bytes);
    for (unsigned i = 0; i < PEER_COUNT; i++)
        close_fd(&peers[i]);
    close(listener_fd);
    return 0;
}
