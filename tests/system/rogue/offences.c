#include "tests/system/rogue/rogue.h"

#include "boot/boot_machine.h"

#define INDIRECT_FEATURE BIT(VIRTIO_RING_F_INDIRECT_DESC)
#define BEYOND_RAM       BIT(46)
#define HEADER_BYTES     16
#define STORM_STEPS      12

/* What a sound request of one buffer is turned into. */
enum offence {
    RING_OF_ODD_SIZE,
    RING_MISALIGNED,
    RING_BEYOND_RAM,
    HEAD_BEYOND_TABLE,
    INDEX_LEAPS,
    CHAIN_LOOPS,
    BUFFER_ON_REGISTERS,
    BUFFER_WRAPS_AROUND,
    BUFFERS_IN_WRONG_ORDER,
    TABLE_OF_ODD_LENGTH,
    TABLE_IN_TABLE,
    OFFENCES
};

const unsigned offence_count = OFFENCES;

static void spoil_chain(struct device *device, enum offence offence)
{
    struct vring_desc *first = &device->descriptors[0];

    describe(device, 0, device->buffer, HEADER_BYTES, 0);
    switch (offence) {
    case INDEX_LEAPS:
        device->available.index = QUEUE_SIZE + 1;
        break;
    case CHAIN_LOOPS:
        first->flags = VRING_DESC_F_NEXT;
        first->next = 0;
        break;
    case BUFFER_ON_REGISTERS:
        first->addr = (uintptr_t)device_registers(device->slot);
        break;
    case BUFFER_WRAPS_AROUND:
        first->addr = UINT64_MAX - HEADER_BYTES / 2;
        break;
    case BUFFERS_IN_WRONG_ORDER:
        first->flags = VRING_DESC_F_WRITE | VRING_DESC_F_NEXT;
        describe(device, 1, device->buffer, HEADER_BYTES, 0);
        break;
    case TABLE_OF_ODD_LENGTH:
        describe(device, 0, device->buffer, sizeof(*first) + 1, VRING_DESC_F_INDIRECT);
        break;
    case TABLE_IN_TABLE:
        describe(device, 0, first, sizeof(*first), VRING_DESC_F_INDIRECT);
        break;
    default:
        break;
    }
}

void offend(struct device *device, unsigned offence)
{
    struct virtq_layout layout = layout_of(device);

    layout.size += offence == RING_OF_ODD_SIZE;
    layout.descriptors.value += offence == RING_MISALIGNED;
    layout.used.value += offence == RING_BEYOND_RAM ? BEYOND_RAM : 0;
    start_device(device, INDIRECT_FEATURE, layout);
    if (offence > RING_BEYOND_RAM) {
        if (read_register(device, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET)
            fail("a reset did not mend a device");
        spoil_chain(device, offence);
        offer(device, offence == HEAD_BEYOND_TABLE ? QUEUE_SIZE : 0);
    }
    WAIT_UNTIL(read_register(device, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
    if (device->used.index != 0)
        fail("a device completed a broken chain");
}

/*
 * The storm. A device writes wherever it is told to, so the guest must not aim it at itself:
 * buffers lie in `buffer` or beyond RAM, there are no indirect tables, and only one CPU places the
 * rings.
 */

static uint32_t random_below(uint64_t *seed, uint32_t limit)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*seed >> 32) % limit;
}

/* A disk takes these for requests; the others take them for packets, or refuse them. */
void storm_drive(struct device *device, uint64_t *seed)
{
    bool is_disk = device->queue == 0;

    start_device(device, 0, layout_of(device));
    for (unsigned step = 0; step < STORM_STEPS; step++) {
        unsigned head = 2 * step % QUEUE_SIZE;

        device->buffer[0] = random_below(seed, 2);
        describe(device, head, device->buffer, HEADER_BYTES, VRING_DESC_F_NEXT);
        describe(device, head + 1, device->buffer + PAGE_BYTES, 512 + is_disk,
                 is_disk ? VRING_DESC_F_WRITE : 0);
        offer(device, head);
        /* A moment for the device, in which the other CPU can meddle. */
        read_register(device, VIRTIO_MMIO_INTERRUPT_STATUS);
    }
}

static void rewrite_ring(struct device *device, uint64_t *seed)
{
    volatile struct vring_desc *descriptor = &device->descriptors[random_below(seed, QUEUE_SIZE)];

    switch (random_below(seed, 6)) {
    case 0:
        descriptor->addr = (uintptr_t)device->buffer + random_below(seed, PAGE_BYTES) +
                           BEYOND_RAM * random_below(seed, 2);
        break;
    case 1:
        descriptor->len = random_below(seed, 2) ? random_below(seed, PAGE_BYTES) : UINT32_MAX;
        break;
    case 2:
        descriptor->flags = random_below(seed, 2 * VRING_DESC_F_INDIRECT);
        break;
    case 3:
        descriptor->next = random_below(seed, QUEUE_SIZE + 1);
        break;
    case 4:
        device->available.index += random_below(seed, QUEUE_SIZE);
        break;
    default:
        device->buffer[random_below(seed, HEADER_BYTES)] = random_below(seed, 16);
        break;
    }
}

static bool places_a_ring(unsigned offset)
{
    return offset == VIRTIO_MMIO_QUEUE_SEL || offset == VIRTIO_MMIO_QUEUE_READY ||
           offset == VIRTIO_MMIO_QUEUE_DESC_LOW || offset == VIRTIO_MMIO_QUEUE_AVAIL_LOW ||
           offset == VIRTIO_MMIO_QUEUE_USED_LOW;
}

static void access_anywhere(struct device *device, uint64_t *seed)
{
    unsigned offset = random_below(seed, DEVICE_WINDOW_BYTES);
    uint32_t value = random_below(seed, UINT32_MAX) & ~INDIRECT_FEATURE;
    volatile uint8_t *target = device_registers(device->slot) + offset;

    switch (random_below(seed, 5)) {
    case 0:
        *target = *(volatile uint64_t *)target;
        break;
    case 1:
        *(volatile uint64_t *)target = *(volatile uint16_t *)target;
        break;
    case 2:
        *(volatile uint16_t *)target = read_register(device, offset);
        break;
    default:
        offset = align_down(offset % VIRTIO_MMIO_CONFIG, sizeof(value));
        if (!places_a_ring(offset))
            write_register(device, offset, value);
        break;
    }
}

void storm_meddle(struct device *device, uint64_t *seed)
{
    unsigned choice = random_below(seed, 64);

    if (choice == 0)
        write_register(device, VIRTIO_MMIO_STATUS, 0);
    else if (choice == 1)
        write_register(device, VIRTIO_MMIO_QUEUE_READY, 0);
    else if (choice < 16)
        rewrite_ring(device, seed);
    else
        access_anywhere(device, seed);
}
