/*
 * Each device on its own thread, under a second vCPU that rewrites the rings and buffers all the
 * while. The first vCPU resets the device and the control thread pauses and saves it. Under TSan
 * this shows races within the monitor; under ASan, a decision made on bytes that then changed.
 */
#include "base/unix_socket.h"
#include "devices/block.h"
#include "devices/console.h"
#include "devices/vsock.h"
#include "tests/unit/devices/checks.h"
#include "tests/unit/devices/fake_tap.h"
#include "tests/unit/devices/frames.h"

#include <fcntl.h>
#include <linux/virtio_vsock.h>
#include <sched.h>
#include <sys/socket.h>

#define ROUNDS       12
#define QUEUE_SIZE   16
#define BUFFER_BYTES 1024
#define DATA_BYTES   512

/* A real guest's accesses are not the sanitizer's to see: those races are meant. */
#define AS_GUEST __attribute__((no_sanitize("thread")))

enum kind {
    BLOCK_URING,
    BLOCK_SYNC,
    NET_TAP,
    NET_STREAM,
    VSOCK,
    CONSOLE,
    KIND_COUNT
};

static enum kind kind;
static struct block_config disk = {"disk", .raw = true};
static struct vring rings[VIRTIO_QUEUES_MAX];
static struct frame_copy request; /* The start of a sound one. */
static size_t request_bytes;
static int far_fd = -1;
static _Atomic bool breaking, stopping;

static void attach(void)
{
    struct net_config net = {.name = "passt", .mac = GUEST_MAC};
    struct ethernet_frame frame = ip_frame("192.0.2.1", IPPROTO_UDP, 53);
    struct virtio_vsock_hdr packet = {3, 2, .type = VIRTIO_VSOCK_TYPE_STREAM,
                                      VIRTIO_VSOCK_OP_REQUEST};
    struct error err;

    request_bytes = sizeof(packet);
    if (kind <= BLOCK_SYNC) {
        AUTO_CLOSE int fd = open(disk.path, O_WRONLY | O_CREAT, 0600);

        ck_assert_int_eq(ftruncate(fd, MIB), 0);
        disk.engine = kind == BLOCK_URING ? BLOCK_ENGINE_URING : BLOCK_ENGINE_SYNC;
        guest_attach(block_create(&disk, true, &guest.host, &err), &err);
        request_bytes = 16;
    } else if (kind <= NET_STREAM) {
        net.egress = egress_allowing("192.0.2.1");
        (kind == NET_TAP ? fake_tap_attach : fake_passt_attach)(net);
        far_fd = fake_tap.far_fd;
        request = frame.copy;
        request_bytes = sizeof(request.offload) + frame.length;
    } else if (kind == VSOCK) {
        guest_attach(vsock_create(&(struct vsock_config){"v", 3}, &guest.host, &err), &err);
        memcpy(&request, &packet, sizeof(packet));
    } else {
        struct console_config console = {CONSOLE_SOCKET, "console"};

        guest_attach(console_create(&console, NULL, &guest.host, &err), &err);
        far_fd = unix_connect(console.path, &err);
    }
}

/* Writes a chain of two descriptors, as it should be. */
AS_GUEST static void write_chain(unsigned queue, unsigned head)
{
    uint64_t address = (queue * QUEUE_SIZE + head) * BUFFER_BYTES;
    volatile uint8_t *bytes = guest.memory.host + address;
    volatile struct vring_desc *first = &rings[queue].desc[head], *second = first + 1;
    bool is_disk = kind <= BLOCK_SYNC, sends = queue == 1;

    for (size_t i = 0; i < request_bytes; i++)
        bytes[i] = ((const uint8_t *)&request)[i];
    first->addr = address;
    first->len = request_bytes;
    first->flags = VRING_DESC_F_NEXT | (is_disk || sends ? 0 : VRING_DESC_F_WRITE);
    first->next = head + 1;
    second->addr = address + BUFFER_BYTES;
    second->len = sends ? 0 : DATA_BYTES + 1;
    second->flags = sends ? 0 : VRING_DESC_F_WRITE;
}

/* Offers a chain for each that has come back, and rewrites those that are in flight. */
AS_GUEST static void rewrite(unsigned queue, unsigned *seed)
{
    volatile struct vring_avail *available = rings[queue].avail;
    uint16_t used = ((volatile struct vring_used *)rings[queue].used)->idx;
    volatile uint8_t *table = (uint8_t *)rings[queue].desc, *buffers = guest.memory.host;

    for (unsigned i = 0; i < QUEUE_SIZE; i++)
        available->ring[i] = 2 * i % QUEUE_SIZE;
    for (unsigned head = 0; head < QUEUE_SIZE; head += 2)
        write_chain(queue, head);
    available->idx = used + QUEUE_SIZE / 2;
    write_register(VIRTIO_MMIO_QUEUE_NOTIFY, queue);

    for (unsigned i = 0; i < 32; i++) {
        unsigned chain = queue * QUEUE_SIZE + rand_r(seed) % (QUEUE_SIZE / 2) * 2;

        buffers[chain * BUFFER_BYTES + rand_r(seed) % request_bytes] ^= i % 8 ? 0 : 1;
        if (breaking)
            table[rand_r(seed) % (QUEUE_SIZE * sizeof(struct vring_desc))] = rand_r(seed);
    }
    if (breaking && rand_r(seed) % 16 == 0)
        available->idx = rand_r(seed);
}

static void *second_vcpu(void *unused)
{
    uint8_t bytes[4096];
    unsigned seed = kind;

    while (!stopping) {
        for (unsigned queue = 0; queue < guest.device->ops->queue_count; queue++)
            rewrite(queue, &seed);
        read_register(4 * (rand_r(&seed) % 72));
        write_register(VIRTIO_MMIO_INTERRUPT_ACK, 3);

        /* The host's side sends back what it gets. */
        for (ssize_t count; (count = recv(far_fd, bytes, sizeof(bytes), MSG_DONTWAIT)) > 0;)
            send(far_fd, bytes, count, MSG_DONTWAIT);
        sched_yield();
    }
    return unused;
}

static void control(unsigned round)
{
    struct rate_limit_config limit = {.bytes = {GIB + round, 1}};
    struct egress_refusal refusal;
    struct error err;

    if (kind <= BLOCK_SYNC) {
        block_set_limit(guest.device, &limit);
        ck_assert_int_eq(block_swap(guest.device, &disk, &err), 0);
    } else if (kind <= NET_STREAM) {
        net_set_limits(guest.device, &limit, &limit);
        net_take_refusal(guest.device, &refusal);
    } else if (kind == CONSOLE) {
        console_resize(guest.device, round, 24);
    }
    device_save();
    device_enter(VIRTIO_RUNNING);
}

static uint64_t requests_served(void)
{
    return COUNTER(requests_in) + COUNTER(requests_out);
}

/* Until the device has served some more, or has found fault. */
static void let_run(uint64_t requests)
{
    for (uint64_t goal = requests_served() + requests; requests_served() < goal && !needs_reset();)
        sched_yield();
}

START_TEST(rings_are_rewritten_under_a_running_device)
{
    pthread_t vcpu;

    kind = _i;
    guest_init();
    attach();
    guest_start_thread();
    driver_start(0, QUEUE_SIZE);
    for (unsigned queue = 0; queue < guest.device->ops->queue_count; queue++)
        rings[queue] = guest.queues[queue].ring;
    ck_assert_int_eq(pthread_create(&vcpu, NULL, second_vcpu, NULL), 0);

    for (unsigned round = 0; round < ROUNDS; round++) {
        let_run(32);
        control(round);
        /* Every other reset meets a device at work, and the rest a broken one. */
        breaking = round % 2 == 0;
        let_run(breaking ? UINT32_MAX : 32);
        breaking = false;
        driver_start(round % 3 ? 0 : BIT(VIRTIO_RING_F_EVENT_IDX), QUEUE_SIZE);
    }

    /* Left in peace, it works again. */
    stopping = true;
    ck_assert_int_eq(pthread_join(vcpu, NULL), 0);
    driver_start(0, QUEUE_SIZE);
    struct buffer chain[] = {{guest_copy(&request, request_bytes), request_bytes},
                             {guest_alloc(1, 1), 1, true}};
    unsigned queue = kind <= BLOCK_SYNC ? 0 : 1;
    driver_offer(queue, chain, 2 - queue);
    driver_wait_used(queue);
    ck_assert(!needs_reset());
    ck_assert_uint_ge(COUNTER(faults), ROUNDS / 2);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, rings_are_rewritten_under_a_running_device, 0, KIND_COUNT);
}
