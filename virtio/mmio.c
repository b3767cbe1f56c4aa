/*
 * The registers of the MMIO transport (virtio 1.2, section 4.2.2), on vCPU threads. An access of
 * the wrong width, at the wrong place or in the wrong phase reads zeros and changes nothing.
 */
#include "base/sync.h"
#include "virtio/backend.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <string.h>

#define MMIO_MAGIC   0x74726976 /* "virt" */
#define MMIO_VERSION 2
#define MMIO_VENDOR  0x6c626d54 /* "Tmbl" */

#define STATUS_FOUND      (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define STATUS_NEGOTIATED (STATUS_FOUND | VIRTIO_CONFIG_S_FEATURES_OK)
#define STATUS_LIVE       (STATUS_NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK)

static void note_probe(struct virtio_device *device)
{
    if (!device->probed && !atomic_exchange(&device->probed, true))
        event_signal(device->host->control_fd);
}

/* The bit of the selected queue, or 0 if there is no such queue. */
static uint32_t selected_queue(const struct virtio_device *device)
{
    uint32_t select = device->registers.queue_select;

    return select < device->ops->queue_count ? 1U << select : 0;
}

static uint32_t read_generation(struct virtio_device *device)
{
    pthread_mutex_lock(&device->lock);
    uint32_t generation = device->config_generation;
    pthread_mutex_unlock(&device->lock);
    return generation;
}

static uint32_t read_register(struct virtio_device *device, uint64_t offset)
{
    const struct virtio_registers *registers = &device->registers;

    switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
        return MMIO_MAGIC;
    case VIRTIO_MMIO_VERSION:
        return MMIO_VERSION;
    case VIRTIO_MMIO_DEVICE_ID:
        return device->ops->device_id;
    case VIRTIO_MMIO_VENDOR_ID:
        return MMIO_VENDOR;
    case VIRTIO_MMIO_DEVICE_FEATURES:
        if (registers->device_features_select > 1)
            return 0;
        return (uint32_t)(device->offered_features >> (32 * registers->device_features_select));
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
        return selected_queue(device) ? (device->ops->offered_queue_size ?: VIRTQ_SIZE_MAX) : 0;
    case VIRTIO_MMIO_QUEUE_READY:
        return (registers->ready_queues & selected_queue(device)) != 0;
    case VIRTIO_MMIO_INTERRUPT_STATUS:
        return device->interrupt_status;
    case VIRTIO_MMIO_STATUS:
        return registers->status | (device->needs_reset ? VIRTIO_CONFIG_S_NEEDS_RESET : 0);
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH:
    case VIRTIO_MMIO_SHM_BASE_LOW:
    case VIRTIO_MMIO_SHM_BASE_HIGH:
        return UINT32_MAX; /* There is no shared memory region. */
    case VIRTIO_MMIO_CONFIG_GENERATION:
        return read_generation(device);
    default:
        return 0;
    }
}

static void read_config(struct virtio_device *device, uint64_t offset, void *data, size_t length)
{
    if ((length != 1 && length != 2 && length != 4) || offset % length != 0 ||
        !range_fits(offset, length, sizeof(device->config)))
        return;

    pthread_mutex_lock(&device->lock);
    memcpy(data, device->config + offset, length);
    bool was_unread = atomic_exchange(&device->config_unread, false);
    pthread_mutex_unlock(&device->lock);
    if (was_unread)
        event_signal(device->wake_fd);
}

void virtio_mmio_read(struct virtio_device *device, uint64_t offset, void *data, size_t length)
{
    note_probe(device);
    memset(data, 0, length);
    if (offset >= VIRTIO_MMIO_CONFIG) {
        read_config(device, offset - VIRTIO_MMIO_CONFIG, data, length);
    } else if (length == sizeof(uint32_t)) {
        pthread_mutex_lock(&device->registers_lock);
        uint32_t value = read_register(device, offset);
        pthread_mutex_unlock(&device->registers_lock);
        memcpy(data, &value, sizeof(value));
    }
}

static uint32_t post_live_queues(struct virtio_device *device, uint32_t live)
{
    device->live_queues = live;
    uint32_t ticket = ++device->from_driver.posted;
    event_signal(device->wake_fd);
    return ticket;
}

/* The driver frees its rings and buffers as soon as this returns, so their I/O must be over. */
static void withdraw_queues(struct virtio_device *device, uint32_t withdrawn)
{
    if (!(device->live_queues & withdrawn))
        return;

    uint32_t ticket = post_live_queues(device, device->live_queues & ~withdrawn);
    for (uint32_t done; (done = device->from_driver.done) != ticket;) {
        if (device->unthreaded)
            virtio_device_step(device, false);
        else
            futex_wait(&device->from_driver.done, done);
    }
}

static void reset(struct virtio_device *device)
{
    withdraw_queues(device, UINT32_MAX);
    device->registers = (struct virtio_registers){0};
    device->interrupt_status = 0;
    device->needs_reset = false;
}

bool virtio_status_valid(const struct virtio_device *device, uint32_t status)
{
    uint64_t features = device->registers.driver_features;

    switch (status & ~VIRTIO_CONFIG_S_FAILED) {
    case 0:
    case VIRTIO_CONFIG_S_ACKNOWLEDGE:
    case STATUS_FOUND:
        return true;
    case STATUS_NEGOTIATED:
    case STATUS_LIVE:
        return (features & BIT(VIRTIO_F_VERSION_1)) && !(features & ~device->offered_features);
    default:
        return false;
    }
}

static void write_status(struct virtio_device *device, uint32_t value)
{
    struct virtio_registers *registers = &device->registers;
    uint32_t status = value & ~VIRTIO_CONFIG_S_NEEDS_RESET;
    uint32_t added = status & ~registers->status;

    if (value == 0) {
        reset(device);
    } else if (!(registers->status & ~status) && virtio_status_valid(device, status)) {
        registers->status = status;
        if (added & VIRTIO_CONFIG_S_DRIVER_OK)
            post_live_queues(device, VIRTIO_LIVE | registers->ready_queues);
    }
}

static void set_half(uint64_t *whole, bool high, uint32_t half)
{
    *whole = high ? (uint32_t)*whole | (uint64_t)half << 32 : *whole >> 32 << 32 | half;
}

static void write_queue_register(struct virtio_device *device, uint64_t offset, uint32_t value)
{
    struct virtio_registers *registers = &device->registers;
    uint32_t queue = selected_queue(device);

    if (offset == VIRTIO_MMIO_QUEUE_READY && value == 0) {
        withdraw_queues(device, queue);
        registers->ready_queues &= ~queue;
    }
    if (!queue || (registers->ready_queues & queue) || registers->status != STATUS_NEGOTIATED)
        return;

    struct virtq_layout *layout = &registers->layouts[registers->queue_select];
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        layout->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_READY:
        registers->ready_queues |= value == 1 ? queue : 0;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(&layout->descriptors.value, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(&layout->available.value, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(&layout->used.value, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
        break;
    default:
        break;
    }
}

static void write_register(struct virtio_device *device, uint64_t offset, uint32_t value)
{
    struct virtio_registers *registers = &device->registers;

    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        registers->device_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        registers->driver_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (registers->status == STATUS_FOUND && registers->driver_features_select <= 1)
            set_half(&registers->driver_features, registers->driver_features_select, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        registers->queue_select = value;
        break;
    case VIRTIO_MMIO_QUEUE_NOTIFY:
        event_signal(device->wake_fd);
        break;
    case VIRTIO_MMIO_INTERRUPT_ACK:
        device->interrupt_status &= ~value;
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(device, value);
        break;
    default:
        write_queue_register(device, offset, value);
        break;
    }
}

/* No device has a writable field in its configuration space. */
void virtio_mmio_write(struct virtio_device *device, uint64_t offset, const void *data,
                       size_t length)
{
    uint32_t value;

    note_probe(device);
    if (length != sizeof(value))
        return;
    memcpy(&value, data, sizeof(value));
    pthread_mutex_lock(&device->registers_lock);
    write_register(device, offset, value);
    pthread_mutex_unlock(&device->registers_lock);
}
