/* A device's life as the control thread sees it: creation, requests, saving and loading. */
#include "base/sparse.h"
#include "base/sync.h"
#include "virtio/backend.h"

#include <assert.h>
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <string.h>
#include <sys/eventfd.h>

#define COMMON_FEATURES                                                                            \
    (BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_RING_F_INDIRECT_DESC) | BIT(VIRTIO_RING_F_EVENT_IDX))

static void free_common(struct virtio_device *device)
{
    close_fd(&device->wake_fd);
    close_fd(&device->irq_fd);
    close_fd(&device->epoll_fd);
    free(device);
}

void *virtio_device_create(size_t size_bytes, const struct virtio_ops *ops, enum virtio_role role,
                           const struct virtio_host *host, struct error *err)
{
    struct virtio_device *device = calloc(1, size_bytes);

    if (!device) {
        error_set(err, ERROR_HOST, "cannot allocate a device: %m");
        return NULL;
    }
    device->ops = ops;
    device->host = host;
    device->role = role;
    device->offered_features = COMMON_FEATURES;
    device->deadline_ns = NEVER_NS;
    pthread_mutex_init(&device->registers_lock, NULL);
    pthread_mutex_init(&device->lock, NULL);

    /* Each write to an eventfd is an edge, so the thread never has to read this one. */
    struct epoll_event wake = {.events = EPOLLIN | EPOLLET};
    device->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    device->irq_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    device->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (device->wake_fd < 0 || device->irq_fd < 0 || device->epoll_fd < 0 ||
        epoll_ctl(device->epoll_fd, EPOLL_CTL_ADD, device->wake_fd, &wake) < 0) {
        error_set(err, ERROR_HOST, "cannot create a device's descriptors: %m; check `ulimit -n`");
        free_common(device);
        return NULL;
    }
    virtio_keep_fd(device, device->epoll_fd);
    return device;
}

void virtio_device_destroy(struct virtio_device *device)
{
    device->ops->destroy(device);
    free_common(device);
}

void virtio_keep_fd(struct virtio_device *device, int fd)
{
    assert(device->own_fd_count < VIRTIO_DEVICE_FDS_MAX);
    if (fd >= 0)
        device->own_fds[device->own_fd_count++] = fd;
}

void *virtio_map_buffer(size_t size_bytes, struct error *err)
{
    void *buffer = sparse_alloc(size_bytes);

    if (!buffer)
        error_set(err, ERROR_HOST, "cannot reserve %zu bytes for a device: %m; check `ulimit -v`",
                  size_bytes);
    return buffer;
}

void virtio_unmap_buffer(void *buffer, size_t size_bytes)
{
    if (buffer)
        munmap(buffer, size_bytes);
}

enum virtio_role virtio_device_role(const struct virtio_device *device)
{
    return device->role;
}

int virtio_device_wake_fd(const struct virtio_device *device)
{
    return device->wake_fd;
}

int virtio_device_irq_fd(const struct virtio_device *device)
{
    return device->irq_fd;
}

size_t virtio_device_own_fds(const struct virtio_device *device, int fds[VIRTIO_DEVICE_FDS_MAX])
{
    memcpy(fds, device->own_fds, device->own_fd_count * sizeof(*fds));
    return device->own_fd_count;
}

void virtio_post(struct virtio_device *device)
{
    device->from_control.posted++;
    event_signal(device->wake_fd);
}

void virtio_device_request(struct virtio_device *device, enum virtio_run_state state)
{
    device->wanted_state = state;
    virtio_post(device);
}

bool virtio_device_settled(const struct virtio_device *device)
{
    return device->from_control.done == device->from_control.posted;
}

int virtio_device_flush_error(const struct virtio_device *device)
{
    return device->flush_error;
}

bool virtio_device_interrupt_pending(const struct virtio_device *device)
{
    return device->interrupt_status != 0;
}

bool virtio_device_probed(const struct virtio_device *device)
{
    return device->probed;
}

const char *virtio_device_take_fault(struct virtio_device *device)
{
    return atomic_exchange(&device->fault, NULL);
}

const struct virtio_counters *virtio_device_counters(const struct virtio_device *device)
{
    return &device->counters;
}

static void registers_state(struct virtio_device *device, struct state *state)
{
    struct virtio_registers *registers = &device->registers;

    state_u32(state, &registers->status);
    state_u32(state, &registers->device_features_select);
    state_u32(state, &registers->driver_features_select);
    state_u32(state, &registers->queue_select);
    state_u64(state, &registers->driver_features);
    state_u32(state, &registers->ready_queues);
    state_check(state,
                !(registers->status & VIRTIO_CONFIG_S_FEATURES_OK) ||
                    !(registers->driver_features & ~device->offered_features),
                "the guest uses a feature that the device's new back end lacks");
    state_check(state, virtio_status_valid(device, registers->status),
                "a device's status is impossible");
    state_check(state, registers->ready_queues < BIT(device->ops->queue_count),
                "a device has too many queues");
}

static void flags_state(struct virtio_device *device, struct state *state)
{
    uint32_t interrupt_status = device->interrupt_status;
    bool needs_reset = device->needs_reset;
    bool probed = device->probed;

    state_u32(state, &interrupt_status);
    state_u32(state, &device->config_generation);
    state_bool(state, &needs_reset);
    state_bool(state, &probed);
    state_check(state, !(interrupt_status & ~(VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG)),
                "a device's interrupt status is impossible");
    if (state->loading) {
        device->interrupt_status = interrupt_status;
        device->needs_reset = needs_reset;
        device->probed = probed;
    }
}

static void start_loaded(struct virtio_device *device, struct state *state,
                         const uint16_t indices[VIRTIO_QUEUES_MAX])
{
    if (!(device->registers.status & VIRTIO_CONFIG_S_DRIVER_OK))
        return;
    device->live_queues = VIRTIO_LIVE | device->registers.ready_queues;
    if (!device->needs_reset) {
        const char *fault = virtio_open_queues(device, device->live_queues, indices);

        state_check(state, !fault, fault);
    }
}

void virtio_device_state(struct virtio_device *device, struct state *state)
{
    uint32_t device_id = device->ops->device_id;
    uint16_t indices[VIRTIO_QUEUES_MAX] = {0};

    state_u32(state, &device_id);
    state_check(state, device_id == device->ops->device_id, "a device is of another kind");
    registers_state(device, state);
    flags_state(device, state);
    for (unsigned i = 0; i < device->ops->queue_count; i++) {
        struct virtq_layout *layout = &device->registers.layouts[i];

        /* Nothing is in flight, so one index serves both rings. */
        assert(device->queues[i].next_available == device->queues[i].published);
        indices[i] = device->queues[i].published;
        state_u32(state, &layout->size);
        state_u64(state, &layout->descriptors.value);
        state_u64(state, &layout->available.value);
        state_u64(state, &layout->used.value);
        state_u16(state, &indices[i]);
    }
    if (device->ops->state)
        device->ops->state(device, state);
    if (state->loading && !state->failure)
        start_loaded(device, state, indices);
}
