/*
 * A guest that breaks the driver's rules from two CPUs at once. It wants, in this order, a disk to
 * abuse, a disk to use well, a link, vsock and the console. Addresses are mapped to themselves, and
 * it polls for everything.
 */
#pragma once

#include "virtio/queue.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#define PAGE_BYTES 4096
#define QUEUE_SIZE 8

/* A device, of which one queue is used. The rings have room for any size that it may be told. */
struct device {
    unsigned slot, queue;
    struct vring_desc descriptors[VIRTQ_SIZE_MAX] __attribute__((aligned(PAGE_BYTES)));
    struct {
        uint16_t flags, index, heads[VIRTQ_SIZE_MAX + 1];
    } available __attribute__((aligned(PAGE_BYTES)));
    struct {
        uint16_t flags, index;
    } used __attribute__((aligned(PAGE_BYTES)));
    uint8_t buffer[2 * PAGE_BYTES] __attribute__((aligned(PAGE_BYTES)));
};

/* x86_64.c */

volatile uint8_t *device_registers(unsigned slot);
void platform_write(unsigned offset, uint8_t value);
/* Sleeps for longer the more `naps` have gone before. */
void nap(unsigned naps);

/* Two CPUs that spun would leave the devices' threads no time on a small or busy host. */
#define WAIT_UNTIL(condition)                                                                      \
    for (unsigned naps = 0; !(condition); naps++)                                                  \
    nap(naps)

/* main.c: both CPUs come here. */

_Noreturn void rogue_main(unsigned cpu);
_Noreturn void fail(const char *what);

/* rogue_driver.c */

uint32_t read_register(const struct device *device, unsigned offset);
void write_register(const struct device *device, unsigned offset, uint32_t value);
struct virtq_layout layout_of(const struct device *device);
/* Resets the device, and sets it up with this layout. */
void start_device(struct device *device, uint64_t features, struct virtq_layout layout);
void describe(struct device *device, unsigned index, const void *data, uint32_t length,
              uint16_t flags);
void offer(struct device *device, uint16_t head);
/* Offers the chain at descriptor 0, and waits until it comes back. */
void transact(struct device *device);

/* offences.c */

extern const unsigned offence_count;
/* Breaks one rule, and waits until the device says that it needs a reset. */
void offend(struct device *device, unsigned offence);
/* One CPU calls each, on the same device at the same time. `seed` moves on. */
void storm_drive(struct device *device, uint64_t *seed);
void storm_meddle(struct device *device, uint64_t *seed);
