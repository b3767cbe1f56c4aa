/* vsock. Each connection carries a byte of its own both ways, so a mix-up of two shows. */
#include "devices/vsock.h"
#include "fuzz/devices/fuzz_session.h"

#include <linux/virtio_vsock.h>
#include <string.h>

#define GUEST_CID       3
#define HOST_CID        2
#define HEADER_BYTES    sizeof(struct virtio_vsock_hdr)
#define FIRST_HOST_PORT (UINT32_C(1) << 30)
#define BUSY_PORT       3

static struct vsock_config config;
static bool fillers_known; /* No caller has sent anything but a plain greeting. */

/* The latest packets that opened a connection. */
static struct virtio_vsock_hdr heard[4];
static unsigned heard_count;

static uint8_t filler_of(uint32_t host_port, uint32_t guest_port)
{
    return host_port >= FIRST_HOST_PORT ? 0x80 | guest_port % 64 : 0xc0 | host_port % 64;
}

static int take_dial(struct host_stream *stream, const char *path)
{
    size_t length = strlen(config.path);
    char *end = NULL;

    require(strncmp(path, config.path, length) == 0 && path[length] == '_',
            "the guest reached a path that is not its own");
    uint32_t port = strtoul(path + length + 1, &end, 10);
    require(*end == '\0' && end > path + length + 1,
            "the guest reached a path that is not its own");
    stream->filler = filler_of(port, 0);
    if (port == BUSY_PORT)
        return EAGAIN;
    return port >= FIRST_HOST_PORT ? ENOENT : 0;
}

/* All but the monitor's "OK". */
static void receive(const struct host_stream *stream, const uint8_t *data, size_t length)
{
    require(!session.honest || !fillers_known || data[0] == 'O' ||
                is_all(data, stream->filler, length),
            "a host's socket got bytes of another connection");
}

static struct virtio_device *create(struct error *err)
{
    static const uint32_t cids[] = {GUEST_CID, GUEST_CID, HOST_CID, UINT32_MAX};
    static const uint8_t path_lengths[] = {5, 5, 105, 200};

    config = (struct vsock_config){.cid = cids[input_choice(ARRAY_SIZE(cids))]};
    memset(config.path, 'v', path_lengths[input_choice(sizeof(path_lengths))]);
    host.room_bytes = input_room();
    host.connecting = take_dial;
    host.receiving = receive;
    return vsock_create(&config, &guest.host, err);
}

static void send_packet(void)
{
    static const uint8_t ops[] = {
        VIRTIO_VSOCK_OP_RW,       VIRTIO_VSOCK_OP_REQUEST,        VIRTIO_VSOCK_OP_SHUTDOWN,
        VIRTIO_VSOCK_OP_RST,      VIRTIO_VSOCK_OP_CREDIT_REQUEST, VIRTIO_VSOCK_OP_CREDIT_UPDATE,
        VIRTIO_VSOCK_OP_RESPONSE, VIRTIO_VSOCK_OP_INVALID,
    };
    struct virtio_vsock_hdr header = {GUEST_CID, HOST_CID, .type = VIRTIO_VSOCK_TYPE_STREAM};
    unsigned back = input_choice(ARRAY_SIZE(heard));
    const struct virtio_vsock_hdr *last = &heard[(heard_count - 1 - back) % ARRAY_SIZE(heard)];

    /* Mostly what follows from a packet that the guest has received. */
    header.op = ops[input_choice(sizeof(ops))];
    if (header.op == VIRTIO_VSOCK_OP_RW && last->op == VIRTIO_VSOCK_OP_REQUEST &&
        session.repetition == 0)
        header.op = VIRTIO_VSOCK_OP_RESPONSE;
    bool dials = header.op == VIRTIO_VSOCK_OP_REQUEST;
    header.dst_port = dials ? input_number() : last->src_port;
    header.src_port = dials ? input_choice(2) + session.repetition : last->dst_port;
    if (header.op == VIRTIO_VSOCK_OP_RESPONSE)
        heard[last - heard].op = header.op;
    uint32_t amount = input_number();
    header.len = header.op == VIRTIO_VSOCK_OP_RW ? (amount + 1) % (2 * VSOCK_WINDOW_BYTES) : 0;
    header.flags = header.op == VIRTIO_VSOCK_OP_SHUTDOWN ? amount + 1 : 0;
    header.buf_alloc = input_number() ?: 256 * KIB;
    header.fwd_cnt = input_number();
    size_t length = input_choice(16) == 15 ? input_byte() : HEADER_BYTES + header.len;
    input_bend(&header, sizeof(header));
    session_offer((struct offered_chain){1, &header, HEADER_BYTES, length,
                                         .filler = filler_of(header.dst_port, header.src_port)});
}

static void request(void)
{
    unsigned kind = input_choice(8);

    if (kind == 6)
        session_offer((struct offered_chain){
            0, .writable_bytes = (HEADER_BYTES + (input_number() ?: 4096)) % (128 * KIB)});
    else if (kind == 7)
        session_offer((struct offered_chain){2, .writable_bytes = (4 + input_choice(8)) % 8});
    else
        send_packet();
}

static void call(void)
{
    static const char *const greetings[] = {"CONNECT 0\n",
                                            "CONNECT 1\n",
                                            "connect  0 \r\n",
                                            "CONNECT 0\nearly data",
                                            "CONNECT 0",
                                            "CONNECT 42949672960\n",
                                            "CONNECT 0 and much more than a line holds"};
    unsigned choice = input_choice(ARRAY_SIZE(greetings));
    char greeting[HOST_LITERAL_BYTES] = "";
    size_t length = snprintf(greeting, sizeof(greeting), "%s", greetings[choice]);

    input_bend(greeting, length);
    fillers_known &= choice != 3 && strcmp(greeting, greetings[choice]) == 0;
    host_call(host_pick(HOST_LISTENER, 0), greeting, length,
              filler_of(FIRST_HOST_PORT, choice == 1));
}

static void act(void)
{
    unsigned action = input_choice(4);
    struct host_fd *fd = host_pick(HOST_STREAM, input_byte() + session.repetition);

    if (action == 0)
        call();
    else if (action == 1)
        host_send(fd, NULL, 0, (input_number() + 1) % (256 * KIB));
    else if (action == 2)
        host_make_room(fd, input_room());
    else
        host_shut_down(fd, (int)input_choice(3));
}

static void used(const struct offered_chain *offer, uint32_t length)
{
    struct virtio_vsock_hdr header;

    if (offer->queue != 0)
        return;
    memcpy(&header, offer->data, sizeof(header));
    if (header.op == VIRTIO_VSOCK_OP_REQUEST || header.op == VIRTIO_VSOCK_OP_RESPONSE)
        heard[heard_count++ % ARRAY_SIZE(heard)] = header;
    require(length == HEADER_BYTES + header.len &&
                (header.len > 0) == (header.op == VIRTIO_VSOCK_OP_RW),
            "a packet's length is wrong");
    require(!fillers_known || is_all(offer->data + HEADER_BYTES,
                                     filler_of(header.src_port, header.dst_port), header.len),
            "the guest got bytes of another connection");
}

static void start(void)
{
    session_stock(0, 4, HEADER_BYTES + 4096);
    session_stock(2, 1, sizeof(struct virtio_vsock_event));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    fillers_known = true;
    heard_count = 0;
    memset(heard, 0, sizeof(heard));
    session_run(&(struct target){create, request, act, used, start}, data, size_bytes);
    return 0;
}
