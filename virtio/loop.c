/* The device's thread: it waits, answers the driver and the control thread, and does a turn. */
#include "base/sync.h"
#include "virtio/backend.h"

#include <assert.h>
#include <linux/virtio_mmio.h>
#include <string.h>

#define EVENTS_PER_TURN 64

uint64_t virtio_now_ns(const struct virtio_device *device)
{
    uint64_t now_ns = device->clock_stopped_ns ? device->clock_stopped_ns : monotonic_ns();

    return now_ns - device->clock_lag_ns;
}

static void run_clock(struct virtio_device *device, bool running)
{
    if (running && device->clock_stopped_ns) {
        device->clock_lag_ns += monotonic_ns() - device->clock_stopped_ns;
        device->clock_stopped_ns = 0;
    } else if (!running && !device->clock_stopped_ns) {
        device->clock_stopped_ns = monotonic_ns();
    }
}

void virtio_wake_at(struct virtio_device *device, uint64_t time_ns)
{
    device->deadline_ns = min_u64(device->deadline_ns, time_ns);
}

void virtio_work_again(struct virtio_device *device)
{
    device->deadline_ns = 0;
}

static int control_watch(struct virtio_device *device, int operation, struct virtio_watch *watch,
                         uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = watch};

    watch->wanted = events;
    return epoll_ctl(device->epoll_fd, operation, watch->fd, &event);
}

int virtio_watch_add(struct virtio_device *device, struct virtio_watch *watch, uint32_t events)
{
    watch->ready = EPOLLIN | EPOLLOUT;
    return control_watch(device, EPOLL_CTL_ADD, watch, events) < 0 && errno != EPERM ? -1 : 0;
}

void virtio_watch_change(struct virtio_device *device, struct virtio_watch *watch, uint32_t events)
{
    /* This allocates nothing, so it fails only for a file that is always ready. */
    if (watch->wanted != events && watch->fd >= 0)
        control_watch(device, EPOLL_CTL_MOD, watch, events);
}

static int timeout_ms(const struct virtio_device *device)
{
    if (device->deadline_ns == NEVER_NS)
        return -1;
    return device->deadline_ns ? ms_until(device->deadline_ns, virtio_now_ns(device)) : 0;
}

static void gather_events(struct virtio_device *device, bool may_wait)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_pwait(device->epoll_fd, events, EVENTS_PER_TURN,
                            may_wait ? timeout_ms(device) : 0, NULL);

    assert(count >= 0 || errno == EINTR);
    device->deadline_ns = count == EVENTS_PER_TURN ? 0 : NEVER_NS;
    for (int i = 0; i < count; i++) {
        struct virtio_watch *watch = events[i].data.ptr;

        if (!watch)
            continue;
        /* The next read or write is what learns of an error or the end. */
        watch->ready |= events[i].events;
        if (events[i].events & (EPOLLERR | EPOLLHUP))
            watch->ready |= EPOLLIN | EPOLLOUT;
        if (device->ops->notice)
            device->ops->notice(device, watch);
    }
}

static void interrupt(struct virtio_device *device, uint32_t cause)
{
    device->interrupt_status |= cause;
    event_signal(device->irq_fd);
}

static void interrupt_for_queues(struct virtio_device *device)
{
    bool wanted = false;

    for (unsigned i = 0; i < device->ops->queue_count; i++)
        wanted |= virtq_take_interrupt(&device->queues[i]);
    if (wanted)
        interrupt(device, VIRTIO_MMIO_INT_VRING);
}

void virtio_change_config(struct virtio_device *device, const void *config, size_t length)
{
    assert(length <= sizeof(device->config));
    pthread_mutex_lock(&device->lock);
    memcpy(device->config, config, length);
    device->config_generation++;
    device->config_unread = true;
    pthread_mutex_unlock(&device->lock);
    if (device->active)
        interrupt(device, VIRTIO_MMIO_INT_CONFIG);
}

static void drain(struct virtio_device *device)
{
    if (device->ops->drain)
        device->ops->drain(device);
    interrupt_for_queues(device);
}

/* Closes the queues that are not in `live`, and stops the device if VIRTIO_LIVE is not. */
static void close_queues(struct virtio_device *device, uint32_t live)
{
    drain(device);
    for (unsigned i = 0; i < device->ops->queue_count; i++) {
        if (!(live & BIT(i)))
            virtq_close(&device->queues[i]);
    }
    if (device->active && !(live & VIRTIO_LIVE)) {
        device->active = false;
        device->features = 0;
        if (device->ops->stop)
            device->ops->stop(device);
    }
}

const char *virtio_open_queues(struct virtio_device *device, uint32_t live,
                               const uint16_t indices[VIRTIO_QUEUES_MAX])
{
    const struct virtio_registers *registers = &device->registers;

    for (unsigned i = 0; i < device->ops->queue_count; i++) {
        if (!(live & BIT(i)))
            continue;
        const char *fault =
            virtq_open(&device->queues[i], device->host->memory, &registers->layouts[i],
                       registers->driver_features, indices[i]);
        if (fault)
            return fault;
    }
    device->features = registers->driver_features;
    device->active = true;
    /* A change during the driver's set-up could not be announced. */
    if (device->config_unread)
        interrupt(device, VIRTIO_MMIO_INT_CONFIG);
    if (device->ops->start)
        device->ops->start(device);
    return NULL;
}

/* Section 2.1.2. */
static void fail(struct virtio_device *device, const char *fault)
{
    close_queues(device, 0);
    device->needs_reset = true;
    interrupt(device, VIRTIO_MMIO_INT_CONFIG);
    virtio_count(&device->counters.faults, 1);
    device->fault = fault;
    event_signal(device->host->control_fd);
}

static void serve_driver(struct virtio_device *device)
{
    static const uint16_t first_indices[VIRTIO_QUEUES_MAX];
    uint32_t ticket = device->from_driver.posted;

    if (ticket == device->from_driver.done)
        return;

    uint32_t live = device->live_queues;
    if (device->active) {
        close_queues(device, live);
    } else if (live && !device->needs_reset) {
        const char *fault = virtio_open_queues(device, live, first_indices);

        if (fault)
            fail(device, fault);
    }
    device->from_driver.done = ticket;
    futex_wake_all(&device->from_driver.done);
}

static void serve_control(struct virtio_device *device)
{
    enum virtio_run_state state = device->wanted_state;

    run_clock(device, true);
    if (device->ops->update)
        device->ops->update(device);
    if (state != VIRTIO_RUNNING)
        drain(device);
    else if (device->run_state != VIRTIO_RUNNING && device->interrupt_status)
        event_signal(device->irq_fd);
    device->flushing = state == VIRTIO_FLUSHED && device->ops->flush;
    device->run_state = state;
}

static void work(struct virtio_device *device)
{
    device->ops->work(device);
    interrupt_for_queues(device);
    for (unsigned i = 0; i < device->ops->queue_count; i++) {
        if (device->queues[i].fault)
            fail(device, device->queues[i].fault);
    }
}

static void flush(struct virtio_device *device)
{
    int error = device->ops->flush(device);

    device->flushing = error == EINPROGRESS;
    if (!device->flushing)
        device->flush_error = error;
}

bool virtio_device_step(struct virtio_device *device, bool may_wait)
{
    gather_events(device, may_wait);

    /* Loaded first: a pause must also settle all that the driver asked for before it. */
    uint32_t ticket = device->from_control.posted;
    serve_driver(device);
    if (ticket != device->control_seen) {
        device->control_seen = ticket;
        serve_control(device);
    }

    if (device->run_state == VIRTIO_RUNNING)
        work(device);
    else if (device->flushing)
        flush(device);
    run_clock(device, device->run_state == VIRTIO_RUNNING || device->flushing);

    if (!device->flushing && device->from_control.done != ticket) {
        device->from_control.done = ticket;
        event_signal(device->host->control_fd);
    }
    return device->deadline_ns == 0;
}

_Noreturn void virtio_device_run(struct virtio_device *device)
{
    for (;;)
        if (!virtio_device_step(device, true) && device->ops->rest)
            device->ops->rest(device);
}
