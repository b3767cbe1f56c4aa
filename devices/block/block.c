/* The block device's set-up, and what the control thread asks of it. */
#include "base/sync.h"
#include "devices/block/block_internal.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/socket.h>

/* Up to the last field that the offered features give a meaning. */
#define CONFIG_BYTES offsetof(struct virtio_blk_config, unused1)
_Static_assert(CONFIG_BYTES <= VIRTIO_CONFIG_MAX_BYTES, "the configuration space is too small");

/* A disk on its way to the device's thread, with the descriptors that are open. */
struct swap_message {
    struct msghdr header;
    struct iovec body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int) * DISK_FILE_COUNT)];
};

static void init_swap_message(struct swap_message *message, struct disk *disk)
{
    *message = (struct swap_message){
        .header.msg_iov = &message->body,
        .header.msg_iovlen = 1,
        .header.msg_control = message->control,
        .header.msg_controllen = sizeof(message->control),
        .body = {disk, sizeof(*disk)},
    };
}

static int send_disk(int socket_fd, struct disk *disk)
{
    struct swap_message message;
    int fds[DISK_FILE_COUNT];
    size_t count = 0;

    for (unsigned i = 0; i < DISK_FILE_COUNT; i++) {
        if (disk->fds[i] >= 0)
            fds[count++] = disk->fds[i];
    }
    init_swap_message(&message, disk);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), fds, count * sizeof(int));
    message.header.msg_controllen = CMSG_SPACE(count * sizeof(int));
    return sendmsg(socket_fd, &message.header, 0) < 0 ? -1 : 0;
}

/* Returns 0 or an errno. Either way `disk` holds the descriptors that arrived. */
static int receive_disk(int socket_fd, struct disk *disk)
{
    struct swap_message message;
    int fds[DISK_FILE_COUNT] = {-1, -1, -1};

    *disk = DISK_CLOSED;
    init_swap_message(&message, disk);
    if (recvmsg(socket_fd, &message.header, MSG_CMSG_CLOEXEC) < 0)
        return errno;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    if (rights)
        memcpy(fds, CMSG_DATA(rights), min_u64(rights->cmsg_len - CMSG_LEN(0), sizeof(fds)));
    for (unsigned i = 0, next = 0; i < DISK_FILE_COUNT; i++) {
        if (disk->fds[i] >= 0)
            disk->fds[i] = fds[next++];
    }
    return message.header.msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

void block_note_write_error(struct virtio_device *device, int error)
{
    if (error == 0 || atomic_exchange(&block_of(device)->has_failed, true))
        return;
    block_of(device)->untaken_error = error;
    event_signal(device->host->control_fd);
}

int block_take_write_error(struct virtio_device *device)
{
    return atomic_exchange(&block_of(device)->untaken_error, 0);
}

static int sync_disk(struct block *block)
{
    struct engine_job job = {.action = ENGINE_SYNC};

    if (block->written && engine_run(&block->engine, &job) != 0)
        block->sync_error = job.error;
    block_note_write_error(&block->device, job.error);
    return job.error;
}

static int flush(struct virtio_device *device)
{
    sync_disk(block_of(device));
    return block_of(device)->sync_error;
}

static int take_new_disk(struct block *block)
{
    struct disk disk;
    int error = receive_disk(block->swap_receive_fd, &disk);

    block_drain(&block->device);
    if (error == 0)
        error = sync_disk(block);
    if (error == 0)
        error = engine_swap(&block->engine, &disk);
    disk_close(&disk);
    if (error == 0) {
        uint64_t capacity = disk_sectors(&block->engine.disk);

        block->sync_error = 0;
        block->has_failed = false;
        virtio_change_config(&block->device, &capacity, sizeof(capacity));
    }
    return error;
}

static void update(struct virtio_device *device)
{
    struct block *block = block_of(device);

    limiter_update(&block->limiter, device);
    if (block->swap_pending) {
        block->swap_error = take_new_disk(block);
        block->swap_pending = false;
    }
}

static void save_or_load(struct virtio_device *device, struct state *state)
{
    struct block *block = block_of(device);
    uint64_t capacity = disk_sectors(&block->engine.disk), sectors = capacity;
    bool read_only = block->read_only;

    state_u64(state, &sectors);
    if (sectors != capacity &&
        state_check(state, block->replaces_placeholder, "a disk's size is not what it was"))
        virtio_change_config(device, &capacity, sizeof(capacity));
    state_bool(state, &read_only);
    state_check(state, read_only == block->read_only,
                "a disk was read-only and is now writable, or the reverse");
}

static void destroy(struct virtio_device *device)
{
    struct block *block = block_of(device);

    block_drain(device);
    engine_destroy(&block->engine);
    close_fd(&block->swap_send_fd);
    close_fd(&block->swap_receive_fd);
    virtio_unmap_buffer(block->memory, sizeof(*block->memory));
}

static const struct virtio_ops block_ops = {
    .device_id = VIRTIO_ID_BLOCK,
    .queue_count = 1,
    .work = block_work,
    .rest = block_rest,
    .drain = block_drain,
    .flush = flush,
    .update = update,
    .state = save_or_load,
    .destroy = destroy,
};

static void describe(struct block *block, const struct block_config *config)
{
    struct virtio_device *device = &block->device;
    struct virtio_blk_config space = {
        .capacity = disk_sectors(&block->engine.disk),
        .size_max = BLOCK_SEGMENT_MAX_BYTES,
        .seg_max = BLOCK_SEGMENTS_MAX,
        .blk_size = max_u64(block->engine.disk.alignment, DISK_SECTOR_BYTES),
        .max_discard_sectors = BLOCK_DISCARD_MAX_BYTES / DISK_SECTOR_BYTES,
        .max_discard_seg = 1,
        .discard_sector_alignment = DISK_BLOCK_MAX_BYTES / DISK_SECTOR_BYTES,
        .max_write_zeroes_sectors = BLOCK_REQUEST_MAX_BYTES / DISK_SECTOR_BYTES,
        .max_write_zeroes_seg = 1,
        .write_zeroes_may_unmap = 1,
    };

    memcpy(device->config, &space, CONFIG_BYTES);
    memcpy(block->serial, config->serial, strnlen(config->serial, BLOCK_SERIAL_BYTES));
    block->read_only = config->read_only;
    block->replaces_placeholder = config->replaces_placeholder;
    device->offered_features |=
        BIT(VIRTIO_BLK_F_SIZE_MAX) | BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_BLK_SIZE);
    if (config->read_only)
        device->offered_features |= BIT(VIRTIO_BLK_F_RO);
    else
        device->offered_features |= BIT(VIRTIO_BLK_F_DISCARD) | BIT(VIRTIO_BLK_F_WRITE_ZEROES);
    if (!config->ignore_flush)
        device->offered_features |= BIT(VIRTIO_BLK_F_FLUSH);
}

static int set_up(struct block *block, const struct block_config *config, bool swappable,
                  struct error *err)
{
    struct virtio_device *device = &block->device;
    struct engine *engine = &block->engine;
    int pair[2] = {-1, -1};

    if (disk_open(&engine->disk, config, NULL, err) < 0 ||
        engine_init(engine, config->engine, swappable, err) < 0)
        return -1;
    block->memory = virtio_map_buffer(sizeof(*block->memory), err);
    if (!block->memory)
        return -1;
    if (engine->has_ring) {
        device->role = VIRTIO_ROLE_BLOCK_URING;
        block->completions.fd = engine->ring.ring_fd;
        virtio_keep_fd(device, engine->ring.ring_fd);
        if (virtio_watch_add(device, &block->completions, EPOLLIN) < 0)
            return error_host(err, "cannot watch a disk's io_uring: %m");
    }
    if (swappable && socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket pair: %m");
    block->swap_send_fd = pair[0];
    block->swap_receive_fd = pair[1];

    virtio_keep_fd(device, block->swap_receive_fd);
    for (unsigned i = 0; i < DISK_FILE_COUNT; i++)
        virtio_keep_fd(device, engine->disk.fds[i]);
    limiter_init(&block->limiter, &config->limit);
    describe(block, config);
    return 0;
}

struct virtio_device *block_create(const struct block_config *config, bool swappable,
                                   const struct virtio_host *host, struct error *err)
{
    struct block *block =
        virtio_device_create(sizeof(*block), &block_ops, VIRTIO_ROLE_BLOCK_SYNC, host, err);

    if (!block)
        return NULL;
    block->swap_send_fd = block->swap_receive_fd = -1;
    if (set_up(block, config, swappable, err) < 0) {
        virtio_device_destroy(&block->device);
        return NULL;
    }
    return &block->device;
}

int block_swap(struct virtio_device *device, const struct block_config *config, struct error *err)
{
    struct block *block = block_of(device);
    struct disk disk;

    if (block->swap_send_fd < 0)
        return error_config(err, "this disk cannot be swapped; start the monitor with --api-sock");
    if (block->swap_pending)
        return error_config(err, "the disk is still being swapped; try again");
    if (config->read_only != block->read_only)
        return error_config(err, "a running disk cannot become read-only or writable; add another");
    if (disk_open(&disk, config, &block->engine.disk, err) < 0)
        return -1;

    int result = send_disk(block->swap_send_fd, &disk);
    disk_close(&disk);
    if (result < 0)
        return error_host(err, "cannot hand over disk %s: %m", config->path);
    block->swap_pending = true;
    virtio_post(device);
    return 0;
}

int block_swap_error(const struct virtio_device *device)
{
    return block_of(device)->swap_error;
}

void block_set_limit(struct virtio_device *device, const struct rate_limit_config *limit)
{
    limiter_post(&block_of(device)->limiter, device, limit);
}
