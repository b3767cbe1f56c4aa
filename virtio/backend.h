/*
 * What a kind of device implements, and what it may call. A device's own struct begins with a
 * struct virtio_device. Unless a comment says otherwise, all of this is for the device's thread.
 */
#pragma once

#include "virtio/device.h"
#include "virtio/queue.h"

#include <pthread.h>
#include <sys/epoll.h>

#define VIRTIO_QUEUES_MAX       3
#define VIRTIO_CONFIG_MAX_BYTES 64
/* The requests or packets that one queue may handle in one turn of the loop. */
#define VIRTIO_TURN_BUDGET 64

/* In `live_queues`, beside a bit for each queue: the driver has finished its set-up. */
#define VIRTIO_LIVE (1U << VIRTIO_QUEUES_MAX)

/*
 * A descriptor in the loop's epoll set. Events are edges: they gather in `ready`, and the device
 * clears one when it meets EAGAIN. So a source that is not being served never spins the loop.
 */
struct virtio_watch {
    int fd;
    uint32_t wanted, ready;
};

/* All but `work` and `destroy` are optional. */
struct virtio_ops {
    uint32_t device_id;
    unsigned queue_count;
    unsigned
        offered_queue_size; /* If less than VIRTQ_SIZE_MAX, which every queue can still serve. */

    /* One bounded turn, whenever the device is not paused. Its queues may be closed. */
    void (*work)(struct virtio_device *device);
    /*
     * Between turns, when none is due at once. It may wait for a moment, but must change nothing
     * that a turn reads: traces and fuzzers do not call it.
     */
    void (*rest)(struct virtio_device *device);
    /* `watch` has new events. This only takes note: the device may be paused. */
    void (*notice)(struct virtio_device *device, struct virtio_watch *watch);
    /* The queues have been opened: by the driver, or by a load on the start-up thread. */
    void (*start)(struct virtio_device *device);
    /* The queues have been closed, by a reset or a fault. */
    void (*stop)(struct virtio_device *device);
    /* Waits for the I/O in flight, and completes its chains. */
    void (*drain)(struct virtio_device *device);
    /* Returns 0 or an errno. After EINPROGRESS it is called again on the next turn. */
    int (*flush)(struct virtio_device *device);
    /* The control thread has called virtio_post(). */
    void (*update)(struct virtio_device *device);
    /* The control thread: see virtio_device_state(). A load calls this before `start`. */
    void (*state)(struct virtio_device *device, struct state *state);
    /* The control thread: frees what the device holds, which may be half built. */
    void (*destroy)(struct virtio_device *device);
};

/* What the driver has written. It changes only under `registers_lock`. */
struct virtio_registers {
    uint32_t status, device_features_select, driver_features_select, queue_select;
    uint64_t driver_features;
    uint32_t ready_queues;
    struct virtq_layout layouts[VIRTIO_QUEUES_MAX];
};

/* One side counts up `posted` and wakes the thread, which then catches up with `done`. */
struct virtio_mailbox {
    _Atomic uint32_t posted, done;
};

struct virtio_device {
    /* Fixed once the constructor returns. */
    const struct virtio_ops *ops;
    const struct virtio_host *host;
    enum virtio_role role;
    uint64_t offered_features;
    int wake_fd, irq_fd, epoll_fd;
    int own_fds[VIRTIO_DEVICE_FDS_MAX];
    size_t own_fd_count;
    bool unthreaded; /* The caller of the registers also calls virtio_device_step(). */

    /*
     * For vCPU threads. One may hold the lock while it waits for the device's thread, so no other
     * thread takes it. The features and layouts are fixed while VIRTIO_LIVE is set.
     */
    pthread_mutex_t registers_lock;
    struct virtio_registers registers;

    /* For any thread, and never held across a wait. Devices put their own mail under it too. */
    pthread_mutex_t lock;
    uint8_t config[VIRTIO_CONFIG_MAX_BYTES];
    uint32_t config_generation;

    struct virtio_mailbox from_driver, from_control;
    _Atomic uint32_t live_queues; /* What the driver wants served. */
    _Atomic enum virtio_run_state wanted_state;
    _Atomic uint32_t interrupt_status;
    _Atomic bool needs_reset, probed;
    _Atomic bool config_unread; /* Reading it after a change wakes the thread. */
    _Atomic int flush_error;
    const char *_Atomic fault;
    struct virtio_counters counters;

    /* The thread's own. */
    bool active; /* Between `start` and `stop`. */
    uint64_t features;
    struct virtq queues[VIRTIO_QUEUES_MAX];
    enum virtio_run_state run_state;
    uint32_t control_seen;
    bool flushing;
    uint64_t deadline_ns;
    uint64_t clock_lag_ns, clock_stopped_ns; /* The second is 0 while the clock runs. */
};

/* Set-up. */

/* Returns `size_bytes` of zeros that begin with a device, for virtio_device_destroy() to free. */
void *virtio_device_create(size_t size_bytes, const struct virtio_ops *ops, enum virtio_role role,
                           const struct virtio_host *host, struct error *err);
/* Adds `fd`, unless it is -1, to virtio_device_own_fds(). The device still closes it. */
void virtio_keep_fd(struct virtio_device *device, int fd);
/* Page-aligned zeros that cost nothing until they are touched. */
void *virtio_map_buffer(size_t size_bytes, struct error *err);
void virtio_unmap_buffer(void *buffer, size_t size_bytes);

/* The control thread: has ops->update called. The device is not settled until then. */
void virtio_post(struct virtio_device *device);

/* Set-up or the thread. A file that epoll cannot watch is always ready. */
int virtio_watch_add(struct virtio_device *device, struct virtio_watch *watch, uint32_t events);
void virtio_watch_change(struct virtio_device *device, struct virtio_watch *watch, uint32_t events);

/* One turn of the loop, for tests and fuzzers. Returns whether another is due at once. */
bool virtio_device_step(struct virtio_device *device, bool may_wait);

/* A clock that stands still while the device is paused. */
uint64_t virtio_now_ns(const struct virtio_device *device);
/* Asks for a turn by that time. Each turn must ask anew. */
void virtio_wake_at(struct virtio_device *device, uint64_t time_ns);
void virtio_work_again(struct virtio_device *device);

/* Replaces the start of the configuration space, and tells the guest. */
void virtio_change_config(struct virtio_device *device, const void *config, size_t length);

/* For virtio/ alone. Opens the live queues; returns what is wrong with one, or NULL. */
const char *virtio_open_queues(struct virtio_device *device, uint32_t live,
                               const uint16_t indices[VIRTIO_QUEUES_MAX]);
/* For virtio/ alone. Whether a driver could have reached `status` with the features written. */
bool virtio_status_valid(const struct virtio_device *device, uint32_t status);

static inline bool virtio_has(const struct virtio_device *device, unsigned feature)
{
    return device->features & BIT(feature);
}

/* Only the device's thread counts, so the addition need not be locked. */
static inline void virtio_count(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline void virtio_count_in(struct virtio_device *device, uint64_t size_bytes)
{
    virtio_count(&device->counters.requests_in, 1);
    virtio_count(&device->counters.bytes_in, size_bytes);
}

static inline void virtio_count_out(struct virtio_device *device, uint64_t size_bytes)
{
    virtio_count(&device->counters.requests_out, 1);
    virtio_count(&device->counters.bytes_out, size_bytes);
}
