/*
 * A virtio-mmio device as the monitor sees it. Each has one thread of its own; vCPU threads
 * emulate its registers; the control thread creates, pauses and saves it.
 *
 * Order: a constructor from devices/, then optionally virtio_device_state() to load, then
 * virtio_device_run() on the new thread. A device starts paused.
 */
#pragma once

#include "base/error.h"
#include "base/guest_memory.h"
#include "base/state.h"

#define VIRTIO_MMIO_WINDOW_BYTES 0x200
#define VIRTIO_DEVICE_FDS_MAX    12

struct virtio_device;

/* What every device is given. Both outlive it. */
struct virtio_host {
    const struct guest_memory *memory;
    int control_fd; /* An eventfd, signalled when a device has settled or has news. */
};

/* Which system calls the device's thread makes; the jail has a filter for each. */
enum virtio_role {
    VIRTIO_ROLE_BLOCK_URING,
    VIRTIO_ROLE_BLOCK_SYNC,
    VIRTIO_ROLE_NET,
    VIRTIO_ROLE_VSOCK,
    VIRTIO_ROLE_CONSOLE,
};

enum virtio_run_state {
    VIRTIO_PAUSED,  /* No I/O in flight, and guest memory is left alone. */
    VIRTIO_FLUSHED, /* Paused, with the disk synced and console output written. */
    VIRTIO_RUNNING, /* Entering it looks at every queue and raises any pending interrupt again. */
};

/* Totals since the start, for the control thread to read at any time. "In" is towards the guest. */
struct virtio_counters {
    _Atomic uint64_t requests_in, requests_out;
    _Atomic uint64_t bytes_in, bytes_out;
    _Atomic uint64_t errors;  /* Requests and packets that failed. */
    _Atomic uint64_t dropped; /* Frames that the filter refused; console bytes that nobody took. */
    _Atomic uint64_t throttled; /* Times that a rate limit held work back. */
    _Atomic uint64_t faults;    /* Times that DEVICE_NEEDS_RESET was set. */
};

/* Set-up, on the control thread. */

enum virtio_role virtio_device_role(const struct virtio_device *device);
/* One eventfd wakes the thread, for every queue and request: register it as the ioeventfd. */
int virtio_device_wake_fd(const struct virtio_device *device);
/* The eventfd to register as the irqfd. */
int virtio_device_irq_fd(const struct virtio_device *device);
/*
 * The descriptors that only the device's thread needs: back ends, epoll, ring. That thread keeps
 * these, the wake, irq and control eventfds, and stderr. The control thread then closes its copies.
 */
size_t virtio_device_own_fds(const struct virtio_device *device, int fds[VIRTIO_DEVICE_FDS_MAX]);
/* For a device whose thread is not running. Closes and frees everything; unlinks nothing. */
void virtio_device_destroy(struct virtio_device *device);

/* The device's thread. */
_Noreturn void virtio_device_run(struct virtio_device *device);

/* vCPU threads, which hold only the wake and control eventfds. Any offset and length is safe. */
void virtio_mmio_read(struct virtio_device *device, uint64_t offset, void *data, size_t length);
void virtio_mmio_write(struct virtio_device *device, uint64_t offset, const void *data,
                       size_t length);

/* The control thread. None of these waits for the device's thread or for its I/O. */

void virtio_device_request(struct virtio_device *device, enum virtio_run_state state);
/* Whether the thread has done all that the control thread asked of it. */
bool virtio_device_settled(const struct virtio_device *device);
/* The errno of the last VIRTIO_FLUSHED, or 0. */
int virtio_device_flush_error(const struct virtio_device *device);
bool virtio_device_interrupt_pending(const struct virtio_device *device);
/* Whether the guest has read or written any register. The first time signals control_fd. */
bool virtio_device_probed(const struct virtio_device *device);
/* The static text of the latest fault not yet taken, or NULL. */
const char *virtio_device_take_fault(struct virtio_device *device);
const struct virtio_counters *virtio_device_counters(const struct virtio_device *device);

/*
 * Saves a settled, paused device without changing it, or loads one whose thread has not started
 * (guest memory is in place). Loaded state passes the checks of live state, and must fit the back
 * end: the same kind of device, and a disk of the same capacity.
 */
void virtio_device_state(struct virtio_device *device, struct state *state);
