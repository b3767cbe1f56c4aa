#include "tests/unit/devices/driver.h"

#include <assert.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#define PAGE_SHIFT 12
#define PAGE_BYTES BIT(PAGE_SHIFT)
#define RAM_BYTES  (GUEST_LOW_BYTES + GUEST_HIGH_BYTES)
#define RING_BYTES (4 * PAGE_BYTES)
/* A device that is still busy after this many turns is spinning. */
#define TURNS_MAX 100000

struct guest guest;
static _Atomic uint64_t dirty[RAM_BYTES / PAGE_BYTES / 64];

static uint8_t *map_ram(void)
{
    /* An access just outside RAM faults. */
    uint8_t *area = mmap(NULL, RAM_BYTES + 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert(area != MAP_FAILED);
    assert(mprotect(area + MIB, RAM_BYTES, PROT_READ | PROT_WRITE) == 0);
    return area + MIB;
}

void guest_init(void)
{
    uint8_t *ram = guest.memory.host ? guest.memory.host : map_ram();
    int control_fd = guest.memory.host ? guest.host.control_fd : eventfd(0, EFD_NONBLOCK);

    guest_detach();
    madvise(ram, RAM_BYTES, MADV_DONTNEED);
    guest = (struct guest){
        .memory = {.host = ram,
                   .size_bytes = RAM_BYTES,
                   .regions = {{GPA(0), GUEST_LOW_BYTES, 0},
                               {GPA(GUEST_HIGH_BASE), GUEST_HIGH_BYTES, GUEST_LOW_BYTES}},
                   .region_count = 2,
                   .page_shift = PAGE_SHIFT,
                   .dirty = dirty},
        .host = {&guest.memory, control_fd},
    };
}

void *guest_alloc(size_t size_bytes, size_t alignment)
{
    size_t start = align_up(guest.allocated_bytes, alignment);

    assert(range_fits(start, size_bytes, GUEST_LOW_BYTES));
    guest.allocated_bytes = start + size_bytes;
    return guest.memory.host + start;
}

void *guest_copy(const void *data, size_t size_bytes)
{
    return memcpy(guest_alloc(size_bytes, 8), data, size_bytes);
}

uint64_t guest_address(const void *pointer)
{
    uint64_t offset = (const uint8_t *)pointer - guest.memory.host;

    return offset < GUEST_LOW_BYTES ? offset : offset - GUEST_LOW_BYTES + GUEST_HIGH_BASE;
}

void guest_detach(void)
{
    if (guest.device)
        virtio_device_destroy(guest.device);
    guest.device = NULL;
}

void guest_attach(struct virtio_device *device, const struct error *err)
{
    if (!device) {
        fprintf(stderr, "no device: %s\n", err->message);
        abort();
    }
    guest_detach();
    guest.device = device;
    device->unthreaded = true;
}

static void *device_thread(void *device)
{
    virtio_device_run(device);
}

void guest_start_thread(void)
{
    pthread_t thread;

    guest.device->unthreaded = false;
    assert(pthread_create(&thread, NULL, device_thread, guest.device) == 0);
}

uint32_t read_register(uint64_t offset)
{
    uint32_t value;

    virtio_mmio_read(guest.device, offset, &value, sizeof(value));
    return value;
}

void write_register(uint64_t offset, uint32_t value)
{
    virtio_mmio_write(guest.device, offset, &value, sizeof(value));
}

static void add_status(uint32_t status)
{
    write_register(VIRTIO_MMIO_STATUS, read_register(VIRTIO_MMIO_STATUS) | status);
}

static void write_address(uint64_t low_offset, const void *pointer)
{
    write_register(low_offset, (uint32_t)guest_address(pointer));
    write_register(low_offset + 4, guest_address(pointer) >> 32);
}

uint64_t offered_features(void)
{
    uint64_t features = 0;

    for (unsigned half = 0; half < 2; half++) {
        write_register(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
        features |= (uint64_t)read_register(VIRTIO_MMIO_DEVICE_FEATURES) << (32 * half);
    }
    return features;
}

bool needs_reset(void)
{
    return read_register(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

void driver_negotiate(uint64_t declined_features)
{
    write_register(VIRTIO_MMIO_STATUS, 0);
    add_status(VIRTIO_CONFIG_S_ACKNOWLEDGE);
    add_status(VIRTIO_CONFIG_S_DRIVER);
    guest.features = offered_features() & ~declined_features;
    for (unsigned half = 0; half < 2; half++) {
        write_register(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        write_register(VIRTIO_MMIO_DRIVER_FEATURES, (uint32_t)(guest.features >> (32 * half)));
    }
    add_status(VIRTIO_CONFIG_S_FEATURES_OK);
}

void driver_set_up_queues(unsigned size)
{
    for (unsigned i = 0; i < guest.device->ops->queue_count; i++) {
        struct guest_queue *queue = &guest.queues[i];
        uint8_t *place = guest.memory.host + GUEST_LOW_BYTES + i * RING_BYTES;

        *queue = (struct guest_queue){0};
        vring_init(&queue->ring, size, memset(place, 0, RING_BYTES), PAGE_BYTES);
        write_register(VIRTIO_MMIO_QUEUE_SEL, i);
        write_register(VIRTIO_MMIO_QUEUE_NUM, size);
        write_address(VIRTIO_MMIO_QUEUE_DESC_LOW, queue->ring.desc);
        write_address(VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue->ring.avail);
        write_address(VIRTIO_MMIO_QUEUE_USED_LOW, queue->ring.used);
        write_register(VIRTIO_MMIO_QUEUE_READY, 1);
    }
}

void driver_finish(void)
{
    add_status(VIRTIO_CONFIG_S_DRIVER_OK);
}

void driver_start(uint64_t declined_features, unsigned queue_size)
{
    driver_negotiate(declined_features);
    driver_set_up_queues(queue_size);
    driver_finish();
    device_enter(VIRTIO_RUNNING);
}

void driver_publish(unsigned queue, uint16_t head)
{
    struct vring *ring = &guest.queues[queue].ring;
    uint16_t before = ring->avail->idx;

    ring->avail->ring[before % ring->num] = head;
    __atomic_store_n(&ring->avail->idx, before + 1, __ATOMIC_SEQ_CST);
    if (!(guest.features & BIT(VIRTIO_RING_F_EVENT_IDX)) ||
        __atomic_load_n(&vring_avail_event(ring), __ATOMIC_SEQ_CST) == before)
        write_register(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

/* The first of `count` free descriptors in a row, or -1. */
static int find_free(const struct guest_queue *queue, unsigned count)
{
    for (unsigned i = 0, run = 0; i < queue->ring.num; i++) {
        run = queue->descriptors[i].taken ? 0 : run + 1;
        if (run == count)
            return (int)(i + 1 - count);
    }
    return -1;
}

bool driver_has_room(unsigned queue, unsigned count)
{
    return find_free(&guest.queues[queue], count) >= 0;
}

static void describe(struct vring_desc *table, unsigned first, const struct buffer *buffers,
                     unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        table[first + i] = (struct vring_desc){
            .addr = guest_address(buffers[i].data),
            .len = buffers[i].length,
            .flags = (buffers[i].writable ? VRING_DESC_F_WRITE : 0) |
                     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = first + i + 1,
        };
    }
}

/* Takes `slots` descriptors of the queue's own table for the chain. */
static uint16_t reserve(struct guest_queue *queue, unsigned slots, const struct buffer *buffers,
                        unsigned count)
{
    int head = find_free(queue, slots);

    assert(head >= 0);
    queue->descriptors[head] =
        (struct guest_descriptor){.buffer = buffers[0], .offered = true, .last = head + slots - 1};
    for (unsigned i = 0; i < slots; i++)
        queue->descriptors[head + i].taken = true;
    for (unsigned i = 0; i < count; i++)
        queue->descriptors[head].writable_bytes += buffers[i].writable ? buffers[i].length : 0;
    return head;
}

uint16_t driver_offer(unsigned queue, const struct buffer *buffers, unsigned count)
{
    uint16_t head = reserve(&guest.queues[queue], count, buffers, count);

    describe(guest.queues[queue].ring.desc, head, buffers, count);
    driver_publish(queue, head);
    return head;
}

uint16_t driver_offer_indirect(unsigned queue, const struct buffer *buffers, unsigned count)
{
    uint16_t head = reserve(&guest.queues[queue], 1, buffers, count);
    struct vring_desc *table = guest_alloc(count * sizeof(*table), sizeof(*table));

    describe(table, 0, buffers, count);
    guest.queues[queue].ring.desc[head] =
        (struct vring_desc){guest_address(table), count * sizeof(*table), VRING_DESC_F_INDIRECT};
    driver_publish(queue, head);
    return head;
}

uint16_t driver_offer_one(unsigned queue, void *data, uint32_t length, bool writable)
{
    return driver_offer(queue, &(struct buffer){data, length, writable}, 1);
}

void driver_offer_again(unsigned queue, uint16_t head)
{
    struct guest_descriptor *descriptors = guest.queues[queue].descriptors;

    descriptors[head].offered = true;
    for (unsigned i = head; i <= descriptors[head].last; i++)
        descriptors[i].taken = true;
    driver_publish(queue, head);
}

void driver_offer_room(unsigned queue, unsigned count, uint32_t length)
{
    for (unsigned i = 0; i < count; i++)
        driver_offer_one(queue, guest_alloc(length, 8), length, true);
}

unsigned driver_used_count(unsigned queue)
{
    const struct guest_queue *own = &guest.queues[queue];

    return (uint16_t)(__atomic_load_n(&own->ring.used->idx, __ATOMIC_SEQ_CST) - own->next_used);
}

bool driver_take_used(unsigned queue, struct used *used)
{
    struct guest_queue *own = &guest.queues[queue];

    __atomic_store_n(&vring_used_event(&own->ring), own->next_used, __ATOMIC_SEQ_CST);
    if (driver_used_count(queue) == 0)
        return false;

    struct vring_used_elem element = own->ring.used->ring[own->next_used++ % own->ring.num];
    assert(element.id < own->ring.num);
    struct guest_descriptor *first = &own->descriptors[element.id];
    assert(first->offered && element.len <= first->writable_bytes);
    first->offered = false;
    for (unsigned i = element.id; i <= first->last; i++)
        own->descriptors[i].taken = false;
    *used = (struct used){element.id, element.len, first->buffer.data};
    return true;
}

bool take_signal(int event_fd)
{
    eventfd_t count;

    return eventfd_read(event_fd, &count) == 0;
}

/* Lets the device go on, if need be until it signals `event_fd`. */
static void wait_for_device(int event_fd)
{
    if (guest.device->unthreaded) {
        virtio_device_step(guest.device, true);
    } else {
        poll(&(struct pollfd){event_fd, POLLIN}, 1, -1);
        take_signal(event_fd);
    }
}

struct used driver_wait_used(unsigned queue)
{
    struct used used;

    while (!driver_take_used(queue, &used))
        wait_for_device(guest.device->irq_fd);
    return used;
}

static bool has_events(void)
{
    return poll(&(struct pollfd){guest.device->epoll_fd, POLLIN}, 1, 0) > 0;
}

void device_run(void)
{
    for (unsigned turns = 0; guest.device->deadline_ns == 0 || has_events(); turns++) {
        assert(turns < TURNS_MAX);
        virtio_device_step(guest.device, false);
    }
}

bool device_is_idle(void)
{
    return guest.device->deadline_ns == NEVER_NS && !has_events();
}

void device_settle(void)
{
    while (!virtio_device_settled(guest.device))
        wait_for_device(guest.host.control_fd);
}

void device_enter(enum virtio_run_state state)
{
    virtio_device_request(guest.device, state);
    device_settle();
}

void device_skip_time(uint64_t time_ns)
{
    struct virtio_device *device = guest.device;

    device->clock_lag_ns -= time_ns;
    if (device->deadline_ns != NEVER_NS && device->deadline_ns <= virtio_now_ns(device))
        virtio_device_step(device, false);
    device_run();
}

void device_save(void)
{
    struct state state = {guest.saved, sizeof(guest.saved)};

    device_enter(VIRTIO_PAUSED);
    virtio_device_state(guest.device, &state);
    assert(!state.failure);
    guest.saved_bytes = state.position;
}

const char *device_load(void)
{
    struct state state = {guest.saved, guest.saved_bytes, .loading = true};

    virtio_device_state(guest.device, &state);
    assert(state.failure || state.position == guest.saved_bytes);
    return state.failure;
}

void device_run_checking_dirty_pages(void)
{
    AUTO_FREE uint8_t *before = malloc(RAM_BYTES);
    unsigned changed = 0;

    assert(before);
    /* The monitor, too, takes the log only in a pause. */
    device_enter(VIRTIO_PAUSED);
    memcpy(before, guest.memory.host, RAM_BYTES);
    for (size_t i = 0; i < ARRAY_SIZE(dirty); i++)
        dirty[i] = 0;
    device_enter(VIRTIO_RUNNING);
    device_run();
    device_enter(VIRTIO_PAUSED);
    for (size_t page = 0; page < RAM_BYTES / PAGE_BYTES; page++) {
        size_t offset = page * PAGE_BYTES;

        if (memcmp(before + offset, guest.memory.host + offset, PAGE_BYTES) != 0) {
            assert(dirty[page / 64] & BIT(page % 64));
            changed++;
        }
    }
    /* At least a buffer and a ring. */
    assert(changed >= 2);
}
