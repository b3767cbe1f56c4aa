/*
 * A guest and its virtio driver, for tests and fuzzers: no KVM, and no thread unless asked. It
 * notifies the device only when the rings say so, so a lost wake-up shows as a hang. There is one
 * guest in a process. Whatever a device must never do aborts.
 */
#pragma once

#include "base/wrap.h"
#include "virtio/backend.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

/* RAM lies at 0 and at 4 GiB. The rings are in the second region. */
#define GUEST_LOW_BYTES  (32 * MIB)
#define GUEST_HIGH_BASE  (4 * GIB)
#define GUEST_HIGH_BYTES MIB

struct buffer {
    void *data; /* From guest_alloc(). */
    uint32_t length;
    bool writable;
};

struct used {
    uint16_t head;
    uint32_t length;
    uint8_t *data; /* The chain's first buffer. */
};

struct guest_queue {
    struct vring ring;
    uint16_t next_used;
    struct guest_descriptor {
        struct buffer buffer;
        bool taken, offered;
        uint16_t last; /* Descriptors of one chain lie side by side. */
        uint64_t writable_bytes;
    } descriptors[VIRTQ_SIZE_MAX];
};

struct guest {
    struct guest_memory memory;
    struct virtio_host host;
    struct virtio_device *device;
    uint64_t features;
    struct guest_queue queues[VIRTIO_QUEUES_MAX];
    size_t allocated_bytes;
    uint8_t saved[1024];
    size_t saved_bytes;
};

extern struct guest guest;

/* Gives an empty guest, whose `host` is for a device's constructor. May be called again. */
void guest_init(void);
void *guest_alloc(size_t size_bytes, size_t alignment);
void *guest_copy(const void *data, size_t size_bytes);
uint64_t guest_address(const void *pointer);

/* Takes what a constructor returned, in place of any earlier device, and leaves it paused. */
void guest_attach(struct virtio_device *device, const struct error *err);
void guest_detach(void);
/* Gives the device its own thread, as in the monitor. Waits then go by interrupts. */
void guest_start_thread(void);

uint32_t read_register(uint64_t offset);
void write_register(uint64_t offset, uint32_t value);
uint64_t offered_features(void);
bool needs_reset(void);

/* The steps of a driver's set-up; the first resets the device. Then all three, and a resume. */
void driver_negotiate(uint64_t declined_features);
void driver_set_up_queues(unsigned size);
void driver_finish(void);
void driver_start(uint64_t declined_features, unsigned queue_size);

bool driver_has_room(unsigned queue, unsigned count);
/* Offers a chain, and returns its head. */
uint16_t driver_offer(unsigned queue, const struct buffer *buffers, unsigned count);
uint16_t driver_offer_indirect(unsigned queue, const struct buffer *buffers, unsigned count);
uint16_t driver_offer_one(unsigned queue, void *data, uint32_t length, bool writable);
/* Offers a chain that has just come back, as it is. */
void driver_offer_again(unsigned queue, uint16_t head);
/* Offers `count` new buffers for the device to fill. */
void driver_offer_room(unsigned queue, unsigned count, uint32_t length);
/* Puts `head` in the available ring, whatever it is. */
void driver_publish(unsigned queue, uint16_t head);

bool driver_take_used(unsigned queue, struct used *used);
struct used driver_wait_used(unsigned queue);
unsigned driver_used_count(unsigned queue);

/* Runs the device until it has nothing more to do now. */
void device_run(void);
/* Whether it would sleep for ever if nothing happened. */
bool device_is_idle(void);
void device_settle(void);
void device_enter(enum virtio_run_state state);
void device_skip_time(uint64_t time_ns);
/* Whether the eventfd was signalled since the last call. */
bool take_signal(int event_fd);

/* Pauses the device and saves it into `guest`; loads the device from there. NULL or a failure. */
void device_save(void);
const char *device_load(void);

/* Runs the device, and checks that it marked as dirty every page that it changed. */
void device_run_checking_dirty_pages(void);
