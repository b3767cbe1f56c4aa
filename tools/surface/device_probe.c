#include "tools/surface/device_probe.h"

#include "base/unix_socket.h"
#include "virtio/backend.h"

#include <assert.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_net.h>
#include <linux/virtio_ring.h>
#include <linux/virtio_vsock.h>
#include <stdio.h>
#include <string.h>

#define RING_SIZE 2
#define HOST_CID  2
/* Of net and vsock. */
#define QUEUE_RX 0
#define QUEUE_TX 1

/* A queue and its two buffers, in guest memory. It carries one chain at a time. */
struct ring {
    _Alignas(VRING_DESC_ALIGN_SIZE) struct vring_desc descriptors[RING_SIZE];
    uint16_t available_flags, available_index, heads[RING_SIZE], used_event;
    _Alignas(VRING_USED_ALIGN_SIZE) uint32_t used[2 + 2 * RING_SIZE];
    uint8_t sent[256], answer[64];
};

struct driver {
    const struct model *model;
    struct virtio_device *device;
    const struct probe_result *offer;
    struct ring *rings;
};

static uint32_t get(const struct driver *driver, unsigned offset)
{
    uint32_t value;

    virtio_mmio_read(driver->device, offset, &value, sizeof(value));
    return value;
}

static void set(const struct driver *driver, unsigned offset, uint32_t value)
{
    virtio_mmio_write(driver->device, offset, &value, sizeof(value));
}

static uint64_t address_of(const struct driver *driver, const void *host)
{
    const struct guest_memory *memory = &driver->model->machine->memory;

    return memory->regions[0].base.value + (uint64_t)((const uint8_t *)host - memory->host);
}

static void set_address(const struct driver *driver, unsigned offset, const void *host)
{
    set(driver, offset, (uint32_t)address_of(driver, host));
    set(driver, offset + 4, (uint32_t)(address_of(driver, host) >> 32));
}

/* A pause waits for the I/O in flight. */
static void settle(const struct driver *driver)
{
    virtio_device_request(driver->device, VIRTIO_RUNNING);
    while (virtio_device_step(driver->device, false))
        continue;
    virtio_device_request(driver->device, VIRTIO_PAUSED);
    virtio_device_step(driver->device, false);
}

/* Resets the device, and takes all that it offers. */
static void restart(const struct driver *driver)
{
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

    set(driver, VIRTIO_MMIO_STATUS, 0);
    set(driver, VIRTIO_MMIO_STATUS, status);
    for (unsigned half = 0; half < 2; half++) {
        set(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        set(driver, VIRTIO_MMIO_DRIVER_FEATURES, (uint32_t)(driver->offer->features >> 32 * half));
    }
    set(driver, VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_FEATURES_OK);
    for (unsigned i = 0; i < driver->offer->queue_count; i++) {
        struct ring *ring = memset(&driver->rings[i], 0, sizeof(*ring));

        set(driver, VIRTIO_MMIO_QUEUE_SEL, i);
        set(driver, VIRTIO_MMIO_QUEUE_NUM, RING_SIZE);
        set_address(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, ring->descriptors);
        set_address(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, &ring->available_flags);
        set_address(driver, VIRTIO_MMIO_QUEUE_USED_LOW, ring->used);
        set(driver, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    set(driver, VIRTIO_MMIO_STATUS,
        status | VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    settle(driver);
}

/* Offers one chain, of which either part may be empty. Returns whether no error was counted. */
static bool submit(const struct driver *driver, unsigned queue, const void *sent, size_t sent_bytes,
                   size_t answer_bytes)
{
    const struct virtio_counters *counters = virtio_device_counters(driver->device);
    struct ring *ring = &driver->rings[queue];
    uint64_t errors = counters->errors;

    assert(sent_bytes <= sizeof(ring->sent) && answer_bytes <= sizeof(ring->answer));
    memcpy(ring->sent, sent, sent_bytes);
    ring->descriptors[0] = (struct vring_desc){address_of(driver, ring->sent), sent_bytes,
                                               answer_bytes ? VRING_DESC_F_NEXT : 0, 1};
    ring->descriptors[1] =
        (struct vring_desc){address_of(driver, ring->answer), answer_bytes, VRING_DESC_F_WRITE};
    ring->heads[ring->available_index++ % RING_SIZE] = sent_bytes == 0;
    set(driver, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
    settle(driver);
    assert(counters->faults == 0);
    return counters->errors == errors;
}

/* With no data, and then with the range that a discard takes. */
static enum probe_answer try_block(const struct driver *driver, unsigned type)
{
    struct {
        struct virtio_blk_outhdr header;
        struct virtio_blk_discard_write_zeroes range;
    } request = {{.type = type}};

    if (submit(driver, 0, &request, sizeof(request.header), 1) ||
        submit(driver, 0, &request, sizeof(request), 1))
        return PROBE_SERVED;
    return driver->rings[0].answer[0] == VIRTIO_BLK_S_UNSUPP ? PROBE_UNKNOWN : PROBE_REFUSED;
}

/* The kinds of segmentation: without a checksum to fill in, and then with one. */
static enum probe_answer try_net(const struct driver *driver, unsigned type)
{
    struct {
        struct virtio_net_hdr_v1 header;
        uint8_t frame[128];
    } packet = {{.gso_type = (uint8_t)type, .gso_size = 32}};

    if (submit(driver, QUEUE_TX, &packet, sizeof(packet), 0))
        return PROBE_SERVED;
    packet.header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
    return submit(driver, QUEUE_TX, &packet, sizeof(packet), 0) ? PROBE_SERVED : PROBE_UNKNOWN;
}

static struct virtio_vsock_hdr receive_packet(const struct driver *driver)
{
    struct virtio_vsock_hdr header;

    submit(driver, QUEUE_RX, "", 0, sizeof(driver->rings->answer));
    memcpy(&header, driver->rings[QUEUE_RX].answer, sizeof(header));
    return header;
}

static bool send_packet(const struct driver *driver, unsigned op, uint32_t host_port)
{
    struct virtio_vsock_hdr header = {.src_cid = driver->model->config->vsock.cid,
                                      .dst_cid = HOST_CID,
                                      .src_port = MODEL_VSOCK_PORT,
                                      .dst_port = host_port,
                                      .type = VIRTIO_VSOCK_TYPE_STREAM,
                                      .op = op};

    return submit(driver, QUEUE_TX, &header, sizeof(header), 0);
}

/* As the answer to the host's request, or on the connection that follows. */
static bool suits_connection(const struct driver *driver, unsigned op, bool established)
{
    struct error err;

    restart(driver);
    AUTO_CLOSE int fd = unix_connect(driver->model->stand_in->vsock.path, &err);
    dprintf(fd, "CONNECT %u\n", MODEL_VSOCK_PORT);

    struct virtio_vsock_hdr request = receive_packet(driver);
    assert(request.op == VIRTIO_VSOCK_OP_REQUEST);
    if (established)
        send_packet(driver, VIRTIO_VSOCK_OP_RESPONSE, request.src_port);
    return send_packet(driver, op, request.src_port);
}

static enum probe_answer try_vsock(const struct driver *driver, unsigned op)
{
    if (suits_connection(driver, op, false) || suits_connection(driver, op, true))
        return PROBE_SERVED;
    restart(driver);
    send_packet(driver, op, MODEL_VSOCK_PORT);
    return receive_packet(driver).op == VIRTIO_VSOCK_OP_RST ? PROBE_UNKNOWN : PROBE_SERVED;
}

static void read_offer(const struct driver *driver, struct probe_result *result)
{
    *result = (struct probe_result){.device_id = get(driver, VIRTIO_MMIO_DEVICE_ID)};
    for (unsigned half = 0; half < 2; half++) {
        set(driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
        result->features |= (uint64_t)get(driver, VIRTIO_MMIO_DEVICE_FEATURES) << 32 * half;
    }
    for (; result->queue_count < PROBE_QUEUES_MAX; result->queue_count++) {
        set(driver, VIRTIO_MMIO_QUEUE_SEL, result->queue_count);
        result->queue_sizes[result->queue_count] = get(driver, VIRTIO_MMIO_QUEUE_NUM_MAX);
        if (result->queue_sizes[result->queue_count] == 0)
            break;
    }
}

void probe_device(const struct model *model, struct virtio_device *device,
                  struct probe_result *result)
{
    struct driver driver = {model, device, result, (struct ring *)model->machine->memory.host};

    device->unthreaded = true;
    read_offer(&driver, result);
    restart(&driver);
    for (unsigned type = 0; type < PROBE_TYPES; type++) {
        if (result->device_id == VIRTIO_ID_BLOCK)
            result->requests[type] = try_block(&driver, type);
        else if (result->device_id == VIRTIO_ID_NET)
            result->requests[type] = try_net(&driver, type);
        else if (result->device_id == VIRTIO_ID_VSOCK && type < PROBE_VSOCK_TYPES)
            result->requests[type] = try_vsock(&driver, type);
    }
    set(&driver, VIRTIO_MMIO_STATUS, 0);
}
