#include "tools/trace/recorder.h"

#include "base/sync.h"
#include "tools/trace/device_settings.h"
#include "tools/trace/tape.h"
#include "tools/trace/trace_file.h"

#include <assert.h>
#include <string.h>

/* More than any device saves. What follows its state in a snapshot comes along, and does no harm.
 */
#define LOAD_MAX_BYTES KIB

/* A lock that serves in order, so that a busy device cannot keep a vCPU out. */
struct gate {
    _Atomic uint32_t next, serving;
};

struct recorded_channel {
    struct tape tape;
    struct gate code; /* Held while the device's code runs. */
    struct gate bus;  /* Held by a vCPU also while it waits for the device's thread. */
    int sleep_fd;     /* An epoll that watches the device's own, and so takes none of its events. */
    _Atomic(const char *) fault;
};

/* The wrappers have no argument to carry these in. */
static struct recorded_channel channels[TRACE_DEVICES_MAX];
static unsigned channel_count, kind_counts[TRACE_DEVICE_KINDS];
static _Thread_local unsigned cpu;

const bool tape_is_live = true;

void __real_futex_wait(_Atomic uint32_t *word, uint32_t seen);

static void gate_enter(struct gate *gate)
{
    uint32_t ticket = gate->next++;

    for (uint32_t serving; (serving = gate->serving) != ticket;)
        __real_futex_wait(&gate->serving, serving);
}

static void gate_leave(struct gate *gate)
{
    if (++gate->serving != gate->next)
        futex_wake_all(&gate->serving);
}

static struct recorded_channel *current_channel(void)
{
    return CONTAINER_OF(tape, struct recorded_channel, tape);
}

void tape_exchange(struct record *record)
{
    struct tape *own = tape;
    int saved = errno;

    record->device = current_channel() - channels;
    tape = NULL;
    trace_file_add(record);
    tape = own;
    errno = saved;
}

void tape_refuse(const char *reason)
{
    (void)reason;
}

static struct recorded_channel *channel_of(const struct virtio_device *device)
{
    struct recorded_channel *channel = channels;

    for (; channel->tape.device != device; channel++)
        assert(channel < channels + channel_count);
    return channel;
}

/* Makes the device this thread's until leave(), and records why. */
static void enter(struct recorded_channel *channel, struct record cause)
{
    gate_enter(&channel->code);
    tape = &channel->tape;
    tape_exchange(&cause);
}

static void leave(void)
{
    gate_leave(&current_channel()->code);
    tape = NULL;
}

/* Set-up. */

static void begin_device(struct device_settings *settings, const struct virtio_host *host)
{
    uint8_t bytes[SETTINGS_MAX_BYTES];
    struct state state = {bytes, sizeof(bytes)};
    enum trace_device_kind kind = settings->kind;

    settings->memory = *host->memory;
    device_settings_state(settings, &state);
    assert(!state.failure && channel_count < TRACE_DEVICES_MAX);

    struct recorded_channel *channel = memset(&channels[channel_count++], 0, sizeof(*channel));
    channel->sleep_fd = -1;
    enter(channel,
          (struct record){RECORD_DEVICE, {kind, kind_counts[kind]++}, bytes, state.position});
}

/* Only a start that has failed gets here, and the API may try another. */
static void forget_devices(void)
{
    while (channel_count > 0)
        close_fd(&channels[--channel_count].sleep_fd);
    memset(kind_counts, 0, sizeof(kind_counts));
    trace_file_rewind();
}

static struct virtio_device *end_device(struct virtio_device *device, struct error *err)
{
    struct recorded_channel *channel = current_channel();

    leave();
    if (!device) {
        forget_devices();
        return NULL;
    }
    channel->sleep_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(channel->sleep_fd, EPOLL_CTL_ADD, device->epoll_fd,
                  &(struct epoll_event){EPOLLIN}) < 0) {
        error_set(err, ERROR_HOST, "cannot watch a traced device: %m; check `ulimit -n`");
        virtio_device_destroy(device);
        return NULL;
    }
    virtio_keep_fd(device, channel->sleep_fd);
    return device;
}

WRAP(struct virtio_device *, block_create, const struct block_config *config, bool swappable,
     const struct virtio_host *host, struct error *err)
{
    begin_device(&(struct device_settings){TRACE_BLOCK, .block = *config, .swappable = swappable},
                 host);
    return end_device(__real_block_create(config, swappable, host, err), err);
}

WRAP(struct virtio_device *, net_create, const struct net_config *config,
     const struct virtio_host *host, struct error *err)
{
    begin_device(&(struct device_settings){TRACE_NET, .net = *config}, host);
    return end_device(__real_net_create(config, host, err), err);
}

WRAP(struct virtio_device *, vsock_create, const struct vsock_config *config,
     const struct virtio_host *host, struct error *err)
{
    begin_device(&(struct device_settings){TRACE_VSOCK, .vsock = *config}, host);
    return end_device(__real_vsock_create(config, host, err), err);
}

WRAP(struct virtio_device *, console_create, const struct console_config *config,
     const struct console_stdio *stdio, const struct virtio_host *host, struct error *err)
{
    struct device_settings settings = {TRACE_CONSOLE, .console = *config};

    if (config->backend == CONSOLE_STDIO)
        settings.stdio = *stdio;
    begin_device(&settings, host);
    return end_device(__real_console_create(config, stdio, host, err), err);
}

WRAP(void, virtio_device_destroy, struct virtio_device *device)
{
    struct tape *own = tape;

    tape = NULL;
    __real_virtio_device_destroy(device);
    if (!own)
        forget_devices();
    tape = own;
}

WRAP(void, virtio_device_state, struct virtio_device *device, struct state *state)
{
    if (state->loading)
        enter(channel_of(device),
              (struct record){RECORD_LOAD, .bytes = state->data + state->position,
                              .length =
                                  min_u64(state->size_bytes - state->position, LOAD_MAX_BYTES)});
    __real_virtio_device_state(device, state);
    if (state->loading)
        leave();
}

/* The device's thread. */

static void sleep_until_due(struct recorded_channel *channel)
{
    const struct virtio_device *device = channel->tape.device;
    uint64_t left_ns = device->deadline_ns - min_u64(device->deadline_ns, virtio_now_ns(device));

    if (left_ns == 0)
        return;
    trace_file_flush();
    epoll_pwait(channel->sleep_fd, &(struct epoll_event){0}, 1,
                (int)min_u64(left_ns / NS_PER_MS + 1, INT_MAX), NULL);
}

WRAP(void, virtio_device_run, struct virtio_device *device)
{
    for (struct recorded_channel *channel = channel_of(device);; sleep_until_due(channel)) {
        enter(channel, (struct record){RECORD_TURN});
        const char *fault = tape_turn();
        leave();
        if (fault) {
            channel->fault = fault;
            event_signal(device->host->control_fd);
        }
    }
}

/* vCPU threads. */

void recorder_set_cpu(unsigned index)
{
    cpu = index;
}

static struct record access_record(enum record_type type, uint64_t offset, const void *data,
                                   size_t length)
{
    struct record record = {type, {cpu, (int64_t)offset, (int64_t)length}};

    memcpy(&record.values[3], data, min_u64(length, sizeof(record.values[3])));
    return record;
}

WRAP(void, virtio_mmio_read, struct virtio_device *device, uint64_t offset, void *data,
     size_t length)
{
    struct recorded_channel *channel = channel_of(device);

    gate_enter(&channel->bus);
    gate_enter(&channel->code);
    __real_virtio_mmio_read(device, offset, data, length);

    struct record record = access_record(RECORD_READ, offset, data, length);
    tape = &channel->tape;
    tape_exchange(&record);
    leave();
    gate_leave(&channel->bus);
}

WRAP(void, virtio_mmio_write, struct virtio_device *device, uint64_t offset, const void *data,
     size_t length)
{
    struct recorded_channel *channel = channel_of(device);

    gate_enter(&channel->bus);
    enter(channel, access_record(RECORD_WRITE, offset, data, length));
    __real_virtio_mmio_write(device, offset, data, length);
    leave();
    gate_leave(&channel->bus);
}

/* A reset waits for the device's thread. */
WRAP(void, futex_wait, _Atomic uint32_t *word, uint32_t seen)
{
    struct recorded_channel *channel = tape ? current_channel() : NULL;

    if (channel) {
        tape_exchange(&(struct record){RECORD_WAIT});
        leave();
    }
    __real_futex_wait(word, seen);
    if (channel)
        enter(channel, (struct record){RECORD_RESUME});
}

/* The control thread. */

/* If the device hangs in its turn, so does this, and the monitor must be killed: hence the flush.
 */
static void enter_from_control(struct virtio_device *device, struct record cause)
{
    trace_file_flush();
    enter(channel_of(device), cause);
}

WRAP(void, virtio_device_request, struct virtio_device *device, enum virtio_run_state state)
{
    enter_from_control(device, (struct record){RECORD_REQUEST, {state}});
    __real_virtio_device_request(device, state);
    leave();
}

WRAP(void, console_resize, struct virtio_device *device, uint16_t columns, uint16_t rows)
{
    enter_from_control(device, (struct record){RECORD_RESIZE, {columns, rows}});
    __real_console_resize(device, columns, rows);
    leave();
}

static void enter_with_limits(struct virtio_device *device, struct rate_limit_config *limits,
                              unsigned count)
{
    uint8_t bytes[2 * sizeof(*limits)];
    struct state state = {bytes, sizeof(bytes)};

    for (unsigned i = 0; i < count; i++)
        rate_limit_state(&limits[i], &state);
    enter_from_control(device, (struct record){RECORD_LIMIT, {0}, bytes, state.position});
}

WRAP(void, block_set_limit, struct virtio_device *device, const struct rate_limit_config *limit)
{
    enter_with_limits(device, (struct rate_limit_config[]){*limit}, 1);
    __real_block_set_limit(device, limit);
    leave();
}

WRAP(void, net_set_limits, struct virtio_device *device, const struct rate_limit_config *rx,
     const struct rate_limit_config *tx)
{
    enter_with_limits(device, (struct rate_limit_config[]){*rx, *tx}, 2);
    __real_net_set_limits(device, rx, tx);
    leave();
}

WRAP(int, block_swap, struct virtio_device *device, const struct block_config *config,
     struct error *err)
{
    enter_from_control(device, (struct record){RECORD_SWAP, {config->read_only}});
    tape_forget_files();
    int result = __real_block_swap(device, config, err);
    leave();
    return result;
}

WRAP(const char *, virtio_device_take_fault, struct virtio_device *device)
{
    return atomic_exchange(&channel_of(device)->fault, NULL);
}
