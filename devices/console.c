/*
 * virtio-console (virtio 1.2, section 5.3). Linux spins until its output is taken, so output is
 * copied to a backlog and completed at once. Only a full backlog makes the guest wait.
 */
#include "devices/console.h"

#include "base/sync.h"
#include "base/unix_socket.h"
#include "devices/backlog.h"

#include <fcntl.h>
#include <linux/virtio_console.h>
#include <linux/virtio_ids.h>
#include <sys/socket.h>

#define ESCAPE_KEY      0x1d /* Ctrl-] */
#define ESCAPE_STOP_KEY 'q'
#define KEYS_PER_TURN   1024

enum {
    QUEUE_INPUT,
    QUEUE_OUTPUT,
    QUEUE_COUNT
};

struct console {
    struct virtio_device device;
    struct virtio_watch listener, sink, keyboard;
    struct virtio_watch *source; /* `keyboard`, `sink` for a socket, or NULL after the end. */
    struct backlog input, output;
    uint32_t taken_bytes; /* Of the first output chain, if the backlog had no room for it all. */
    uint64_t give_up_ns;  /* When the reader counts as gone; NEVER_NS while it keeps up. */
    bool guest_listens;
    bool escape_enabled, after_escape;
    _Atomic bool stop_requested;
    _Atomic uint32_t wanted_size; /* As in the configuration space: columns, then rows. */
    uint32_t size;
    struct virtq_chain chain;
};

static struct console *console_of(const struct virtio_device *device)
{
    return CONTAINER_OF(device, struct console, device);
}

static void drop_output(struct console *console, uint64_t length)
{
    backlog_drop(&console->output, length);
    virtio_count(&console->device.counters.dropped, length);
}

static bool reader_is_gone(struct console *console)
{
    return console->sink.fd < 0 || (console->give_up_ns != NEVER_NS &&
                                    console->give_up_ns <= virtio_now_ns(&console->device));
}

static void write_output(struct console *console)
{
    struct virtio_device *device = &console->device;

    if (console->sink.fd < 0)
        return;

    /* A socket takes bytes long before epoll says so, and a slow reader must count as alive. */
    console->sink.ready |= EPOLLOUT;
    ssize_t count = backlog_send(&console->output, &console->sink);
    if (count < 0 && console->listener.fd < 0)
        drop_output(console, console->output.used_bytes);

    bool waiting = console->output.used_bytes > 0;
    if (!waiting)
        console->give_up_ns = NEVER_NS;
    else if (count < 0)
        console->give_up_ns = 0;
    else if (count > 0 || console->give_up_ns == NEVER_NS)
        console->give_up_ns = virtio_now_ns(device) + CONSOLE_PATIENCE_NS;

    if (waiting && count > 0)
        virtio_work_again(device);
    else if (waiting && !reader_is_gone(console))
        virtio_wake_at(device, console->give_up_ns);
    virtio_watch_change(device, &console->sink,
                        (console->sink.wanted & EPOLLIN) | (waiting ? EPOLLOUT : 0));
}

/* Returns whether the guest has output that must wait for another turn. */
static bool take_output(struct console *console, bool overwrite)
{
    struct virtq *queue = &console->device.queues[QUEUE_OUTPUT];
    struct iov_list *bytes = &console->chain.readable;

    for (unsigned turn = 0; turn < VIRTIO_TURN_BUDGET; turn++) {
        if (!virtq_pop(queue, VIRTQ_FROM_GUEST, &console->chain))
            return false;
        console->guest_listens = true;
        iov_skip(bytes, console->taken_bytes);

        uint64_t needed = min_u64(bytes->size_bytes, CONSOLE_BACKLOG_BYTES);
        if (overwrite && needed > backlog_room(&console->output))
            drop_output(console, needed - backlog_room(&console->output));
        size_t taken = backlog_add(&console->output, bytes);
        virtio_count(&console->device.counters.bytes_out, taken);
        if (taken < bytes->size_bytes) {
            console->taken_bytes += taken;
            virtq_unpop(queue, console->chain.head);
            return true;
        }
        console->taken_bytes = 0;
        virtio_count(&console->device.counters.requests_out, 1);
        virtq_push(queue, console->chain.head, 0);
    }
    return true;
}

static void serve_output(struct console *console)
{
    /* The reader gets a last chance before anything is overwritten. */
    if (console->output.used_bytes > 0)
        write_output(console);

    bool overwrite = reader_is_gone(console);
    bool more = take_output(console, overwrite);
    write_output(console);
    if (more && (backlog_room(&console->output) > 0 || reader_is_gone(console)))
        virtio_work_again(&console->device);
}

static void add_key(struct console *console, uint8_t key)
{
    struct iov_list one = {&(struct iovec){&key, 1}, 1, 1};

    if (backlog_add(&console->input, &one) == 0)
        virtio_count(&console->device.counters.dropped, 1);
}

static void handle_key(struct console *console, uint8_t key)
{
    bool escaped = console->after_escape;

    console->after_escape = !escaped && key == ESCAPE_KEY;
    if (escaped && key == ESCAPE_STOP_KEY) {
        console->stop_requested = true;
        event_signal(console->device.host->control_fd);
    } else if (!console->after_escape) {
        if (escaped && key != ESCAPE_KEY)
            add_key(console, ESCAPE_KEY);
        add_key(console, key);
    }
}

/* A terminal is read even if the guest takes nothing, so that the escape always works. */
static ssize_t read_keys(struct console *console)
{
    uint8_t keys[KEYS_PER_TURN];
    struct iov_list room = {&(struct iovec){keys, sizeof(keys)}, 1, sizeof(keys)};
    ssize_t count = stream_read(console->source, &room);

    for (ssize_t i = 0; i < count; i++)
        handle_key(console, keys[i]);
    return count;
}

static void read_input(struct console *console)
{
    struct virtio_watch *source = console->source;

    if (!source)
        return;

    ssize_t count =
        console->escape_enabled ? read_keys(console) : backlog_receive(&console->input, source);
    if (count > 0)
        virtio_work_again(&console->device);
    if (count < 0) {
        virtio_watch_change(&console->device, source, source->wanted & ~EPOLLIN);
        console->source = NULL;
    }
}

static void give_input(struct console *console)
{
    struct virtio_device *device = &console->device;
    struct virtq *queue = &device->queues[QUEUE_INPUT];

    /*
     * Linux throws input away until its probe is over. It shows that by writing, or by reading the
     * size that start() announced, which it puts off until then.
     */
    if (device->active && (!device->config_unread || !virtio_has(device, VIRTIO_CONSOLE_F_SIZE)))
        console->guest_listens = true;

    for (unsigned turn = 0; console->guest_listens && console->input.used_bytes > 0; turn++) {
        if (turn == VIRTIO_TURN_BUDGET || !virtq_pop(queue, VIRTQ_TO_GUEST, &console->chain))
            break;

        struct iovec parts[2];
        struct iov_list content = backlog_content(&console->input, parts);
        size_t given = iov_copy(&console->chain.writable, 0, &content);
        backlog_drop(&console->input, given);
        virtio_count_in(device, given);
        virtq_push(queue, console->chain.head, given);
        virtio_work_again(device);
    }
}

/* One client at a time. One that has left stays until its input is read or another comes. */
static void serve_listener(struct console *console)
{
    if (console->listener.fd < 0)
        return;

    bool has_left = console->sink.fd >= 0 && (console->sink.ready & EPOLLHUP);
    if (has_left && console->source && backlog_room(&console->input) > 0) {
        virtio_work_again(&console->device);
        return;
    }
    if (has_left && !console->source)
        close_fd(&console->sink.fd);
    if (!(console->listener.ready & EPOLLIN))
        return;

    AUTO_CLOSE int fd = accept4(console->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        console->listener.ready = 0;
        return;
    }
    virtio_work_again(&console->device);
    if (console->sink.fd >= 0 && !has_left)
        return;

    close_fd(&console->sink.fd);
    console->sink.fd = take_fd(&fd);
    console->give_up_ns = NEVER_NS;
    if (virtio_watch_add(&console->device, &console->sink, EPOLLIN) < 0)
        close_fd(&console->sink.fd);
    console->source = console->sink.fd >= 0 ? &console->sink : NULL;
}

static void work(struct virtio_device *device)
{
    struct console *console = console_of(device);

    read_input(console);
    serve_listener(console);
    serve_output(console);
    give_input(console);
}

static int flush(struct virtio_device *device)
{
    struct console *console = console_of(device);

    if (console->sink.fd < 0)
        serve_listener(console);
    write_output(console);
    return console->output.used_bytes > 0 && !reader_is_gone(console) ? EINPROGRESS : 0;
}

static void announce_size(struct console *console)
{
    console->size = console->wanted_size;
    virtio_change_config(&console->device, &console->size, sizeof(console->size));
}

/* Linux reads the size only after an interrupt. */
static void start(struct virtio_device *device)
{
    struct console *console = console_of(device);

    if (virtio_has(device, VIRTIO_CONSOLE_F_SIZE) && !console->guest_listens)
        announce_size(console);
}

static void stop(struct virtio_device *device)
{
    console_of(device)->taken_bytes = 0;
    console_of(device)->guest_listens = false;
}

static void update(struct virtio_device *device)
{
    struct console *console = console_of(device);

    if (console->size != console->wanted_size)
        announce_size(console);
}

static void save_or_load(struct virtio_device *device, struct state *state)
{
    state_u32(state, &console_of(device)->taken_bytes);
    state_bool(state, &console_of(device)->guest_listens);
}

static void destroy(struct virtio_device *device)
{
    struct console *console = console_of(device);

    close_fd(&console->listener.fd);
    close_fd(&console->sink.fd);
    close_fd(&console->keyboard.fd);
    virtio_unmap_buffer(console->output.data, 2 * CONSOLE_BACKLOG_BYTES);
}

static const struct virtio_ops console_ops = {
    .device_id = VIRTIO_ID_CONSOLE,
    .queue_count = QUEUE_COUNT,
    .offered_queue_size = 64, /* Linux gives each entry of the input queue a page, as it boots. */
    .work = work,
    .start = start,
    .stop = stop,
    .flush = flush,
    .update = update,
    .state = save_or_load,
    .destroy = destroy,
};

static int open_file(const char *path, struct error *err)
{
    int flags = O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int fd = open(path, O_WRONLY | flags, 0600);

    /* A FIFO whose reader has yet to come. */
    if (fd < 0 && errno == ENXIO)
        fd = open(path, O_RDWR | flags, 0600);
    if (fd < 0)
        return error_config(err, "cannot write the console to %s: %m; use another path", path);
    return fd;
}

static int add_watch(struct console *console, struct virtio_watch *watch, uint32_t events,
                     struct error *err)
{
    virtio_keep_fd(&console->device, watch->fd);
    if (watch->fd >= 0 && virtio_watch_add(&console->device, watch, events) < 0)
        return error_host(err, "cannot watch the console: %m");
    return 0;
}

static int set_up(struct console *console, const struct console_config *config, struct error *err)
{
    uint8_t *buffer = virtio_map_buffer(2 * CONSOLE_BACKLOG_BYTES, err);

    if (!buffer)
        return -1;
    console->output = (struct backlog){buffer, CONSOLE_BACKLOG_BYTES};
    console->input = (struct backlog){buffer + CONSOLE_BACKLOG_BYTES, CONSOLE_BACKLOG_BYTES};

    if (config->backend == CONSOLE_FILE) {
        console->sink.fd = open_file(config->path, err);
        if (console->sink.fd < 0)
            return -1;
    } else if (config->backend == CONSOLE_SOCKET) {
        console->listener.fd = unix_listen(config->path, err);
        if (console->listener.fd < 0)
            return -1;
    }
    if (add_watch(console, &console->keyboard, EPOLLIN, err) < 0 ||
        add_watch(console, &console->sink, 0, err) < 0)
        return -1;
    return add_watch(console, &console->listener, EPOLLIN, err);
}

struct virtio_device *console_create(const struct console_config *config,
                                     const struct console_stdio *stdio,
                                     const struct virtio_host *host, struct error *err)
{
    struct console *console =
        virtio_device_create(sizeof(*console), &console_ops, VIRTIO_ROLE_CONSOLE, host, err);

    if (!console) {
        if (config->backend == CONSOLE_STDIO) {
            close_fd(&(int){stdio->input_fd});
            close_fd(&(int){stdio->output_fd});
        }
        return NULL;
    }
    console->device.offered_features |= BIT(VIRTIO_CONSOLE_F_SIZE);
    console->listener.fd = console->sink.fd = console->keyboard.fd = -1;
    console->give_up_ns = NEVER_NS;
    if (config->backend == CONSOLE_STDIO) {
        console->keyboard.fd = stdio->input_fd;
        console->sink.fd = stdio->output_fd;
        console->source = stdio->input_fd >= 0 ? &console->keyboard : NULL;
        console->escape_enabled = stdio->escape;
    }
    if (set_up(console, config, err) < 0) {
        if (console->listener.fd >= 0)
            unlink(config->path);
        virtio_device_destroy(&console->device);
        return NULL;
    }
    return &console->device;
}

void console_resize(struct virtio_device *device, uint16_t columns, uint16_t rows)
{
    console_of(device)->wanted_size = columns | (uint32_t)rows << 16;
    virtio_post(device);
}

bool console_stop_requested(const struct virtio_device *device)
{
    return console_of(device)->stop_requested;
}
