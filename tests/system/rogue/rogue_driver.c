/* The least of a virtio-mmio driver. It checks nothing, so that it can be misused. */
#include "tests/system/rogue/rogue.h"

uint32_t read_register(const struct device *device, unsigned offset)
{
    return *(volatile uint32_t *)(device_registers(device->slot) + offset);
}

void write_register(const struct device *device, unsigned offset, uint32_t value)
{
    atomic_thread_fence(memory_order_seq_cst);
    *(volatile uint32_t *)(device_registers(device->slot) + offset) = value;
}

static void write_address(const struct device *device, unsigned low_offset, gpa_t address)
{
    write_register(device, low_offset, (uint32_t)address.value);
    write_register(device, low_offset + sizeof(uint32_t), address.value >> 32);
}

struct virtq_layout layout_of(const struct device *device)
{
    return (struct virtq_layout){QUEUE_SIZE, GPA((uintptr_t)device->descriptors),
                                 GPA((uintptr_t)&device->available), GPA((uintptr_t)&device->used)};
}

void start_device(struct device *device, uint64_t features, struct virtq_layout layout)
{
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

    write_register(device, VIRTIO_MMIO_STATUS, 0);
    device->available.index = device->used.index = 0;
    write_register(device, VIRTIO_MMIO_STATUS, status);
    for (unsigned half = 0; half < 2; half++) {
        write_register(device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        write_register(device, VIRTIO_MMIO_DRIVER_FEATURES,
                       (uint32_t)((features | BIT(VIRTIO_F_VERSION_1)) >> 32 * half));
    }
    status |= VIRTIO_CONFIG_S_FEATURES_OK;
    write_register(device, VIRTIO_MMIO_STATUS, status);

    write_register(device, VIRTIO_MMIO_QUEUE_SEL, device->queue);
    write_register(device, VIRTIO_MMIO_QUEUE_NUM, layout.size);
    write_address(device, VIRTIO_MMIO_QUEUE_DESC_LOW, layout.descriptors);
    write_address(device, VIRTIO_MMIO_QUEUE_AVAIL_LOW, layout.available);
    write_address(device, VIRTIO_MMIO_QUEUE_USED_LOW, layout.used);
    write_register(device, VIRTIO_MMIO_QUEUE_READY, 1);
    write_register(device, VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_DRIVER_OK);
}

void describe(struct device *device, unsigned index, const void *data, uint32_t length,
              uint16_t flags)
{
    device->descriptors[index] = (struct vring_desc){(uintptr_t)data, length, flags, index + 1};
}

void offer(struct device *device, uint16_t head)
{
    device->available.heads[device->available.index % QUEUE_SIZE] = head;
    atomic_thread_fence(memory_order_seq_cst);
    device->available.index++;
    write_register(device, VIRTIO_MMIO_QUEUE_NOTIFY, device->queue);
}

void transact(struct device *device)
{
    offer(device, 0);
    WAIT_UNTIL(device->used.index == device->available.index);
    atomic_thread_fence(memory_order_seq_cst);
}
