/* The requests of virtio-blk (virtio 1.2, section 5.2.6), on the device's thread. */
#include "base/observe.h"
#include "devices/block/block_internal.h"

#include <linux/virtio_blk.h>
#include <string.h>

#define TURN_BUDGET_BYTES (8 * MIB)
/* In place of a status: the request is sound, and its job is for the engine. */
#define NEEDS_IO (-1)

static struct block_request *next_free_request(struct block *block)
{
    if (SLIST_EMPTY(&block->free) && block->requests_touched < ENGINE_DEPTH) {
        struct block_request *fresh = &block->memory->requests[block->requests_touched++];

        SLIST_INSERT_HEAD(&block->free, fresh, link);
    }
    return SLIST_FIRST(&block->free);
}

static void complete(struct block *block, struct block_request *request, uint8_t status)
{
    struct virtio_device *device = &block->device;
    bool ok = status == VIRTIO_BLK_S_OK;
    uint32_t written_bytes = ok ? request->answer_bytes : 0;

    /* The count is of bytes written from the first on, so a gap ends it (section 2.7.8.2). */
    if (written_bytes == request->chain.writable.size_bytes)
        written_bytes += sizeof(status);
    if (!ok)
        virtio_count(&device->counters.errors, 1);
    else if (request->answer_bytes > 0)
        virtio_count_in(device, request->answer_bytes);
    else
        virtio_count_out(device, request->size_bytes);
    observed_copy(request->status, &status, sizeof(status));
    virtq_push(&device->queues[0], request->chain.head, written_bytes);
    SLIST_INSERT_HEAD(&block->free, request, link);
    block->unpaced_requests++;
}

/*
 * Whether those sectors lie on the disk. If so, the job gets their place in the image. The padding
 * of the last sector is not in the image, which never grows.
 */
static bool place_on_disk(const struct disk *disk, uint64_t sector, uint64_t length,
                          struct engine_job *job)
{
    if (length % DISK_SECTOR_BYTES != 0 ||
        !range_fits(sector, length / DISK_SECTOR_BYTES, disk_sectors(disk)))
        return false;
    job->offset = min_u64(sector * DISK_SECTOR_BYTES, disk->size_bytes);
    job->length = min_u64(length, disk->size_bytes - job->offset);
    return true;
}

/* Whether all that lies past `offset`, which is less than a sector, is zeros. */
static bool ends_in_zeros(const struct iov_list *data, uint64_t offset)
{
    static const uint8_t zeros[DISK_SECTOR_BYTES];
    uint8_t padding[DISK_SECTOR_BYTES];

    return memcmp(padding, zeros, iov_read(data, offset, padding, sizeof(padding))) == 0;
}

static int prepare_transfer(struct block *block, struct block_request *request, uint64_t sector)
{
    struct virtq_chain *chain = &request->chain;
    struct engine_job place;
    bool reading = request->type == VIRTIO_BLK_T_IN;
    struct iov_list data = reading ? chain->writable : chain->readable;
    const struct iov_list *other = reading ? &chain->readable : &chain->writable;

    if (other->size_bytes > 0 || data.size_bytes > BLOCK_REQUEST_MAX_BYTES ||
        !place_on_disk(&block->engine.disk, sector, data.size_bytes, &place))
        return VIRTIO_BLK_S_IOERR;
    if (data.size_bytes == 0)
        return VIRTIO_BLK_S_OK;
    request->size_bytes = data.size_bytes;
    request->answer_bytes = reading ? data.size_bytes : 0;

    uint64_t present = place.length;
    if (reading)
        iov_zero(&data, present, data.size_bytes - present);
    else if (!ends_in_zeros(&data, present))
        return VIRTIO_BLK_S_IOERR;
    iov_truncate(&data, present);

    request->job = (struct engine_job){
        .action = reading ? ENGINE_READ : ENGINE_WRITE, .offset = place.offset, .data = data};
    return NEEDS_IO;
}

/* Discard and write-zeroes. */
static int prepare_range(struct block *block, struct block_request *request)
{
    bool discard = request->type == VIRTIO_BLK_T_DISCARD;
    struct virtio_blk_discard_write_zeroes range;

    if (!virtio_has(&block->device, discard ? VIRTIO_BLK_F_DISCARD : VIRTIO_BLK_F_WRITE_ZEROES))
        return VIRTIO_BLK_S_UNSUPP;
    if (request->chain.readable.size_bytes != sizeof(range))
        return VIRTIO_BLK_S_IOERR;
    iov_read(&request->chain.readable, 0, &range, sizeof(range));
    if (range.flags & ~(discard ? 0 : VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP))
        return VIRTIO_BLK_S_UNSUPP;

    uint64_t length = (uint64_t)range.num_sectors * DISK_SECTOR_BYTES;
    if (length > (discard ? BLOCK_DISCARD_MAX_BYTES : BLOCK_REQUEST_MAX_BYTES) ||
        !place_on_disk(&block->engine.disk, range.sector, length, &request->job))
        return VIRTIO_BLK_S_IOERR;
    request->job.action = discard || range.flags ? ENGINE_PUNCH_HOLE : ENGINE_ZERO_RANGE;
    return length == 0 ? VIRTIO_BLK_S_OK : NEEDS_IO;
}

/* Returns the request's status, or NEEDS_IO. */
static int prepare(struct block *block, struct block_request *request)
{
    struct virtq_chain *chain = &request->chain;
    struct virtio_blk_outhdr header;

    request->size_bytes = request->answer_bytes = 0;
    request->job = (struct engine_job){0};
    if (iov_read(&chain->readable, 0, &header, sizeof(header)) != sizeof(header))
        return VIRTIO_BLK_S_IOERR;
    iov_skip(&chain->readable, sizeof(header));
    request->type = header.type;

    switch (header.type) {
    case VIRTIO_BLK_T_IN:
        return prepare_transfer(block, request, header.sector);
    case VIRTIO_BLK_T_OUT:
        if (block->read_only)
            return VIRTIO_BLK_S_IOERR;
        return prepare_transfer(block, request, header.sector);
    case VIRTIO_BLK_T_DISCARD:
    case VIRTIO_BLK_T_WRITE_ZEROES:
        return block->read_only ? VIRTIO_BLK_S_IOERR : prepare_range(block, request);
    case VIRTIO_BLK_T_FLUSH:
        if (!(block->device.offered_features & BIT(VIRTIO_BLK_F_FLUSH)))
            return VIRTIO_BLK_S_UNSUPP;
        request->job = (struct engine_job){.action = ENGINE_SYNC};
        return block->read_only ? VIRTIO_BLK_S_OK : NEEDS_IO;
    case VIRTIO_BLK_T_GET_ID:
        request->answer_bytes = iov_write(&chain->writable, 0, block->serial, BLOCK_SERIAL_BYTES);
        return VIRTIO_BLK_S_OK;
    default:
        return VIRTIO_BLK_S_UNSUPP;
    }
}

/* Returns the request, which is complete or under way, or NULL if none may start now. */
static const struct block_request *start_request(struct block *block)
{
    struct virtq *queue = &block->device.queues[0];
    struct block_request *request = next_free_request(block);

    if (!request || !engine_has_room(&block->engine) || !SLIST_EMPTY(&block->slow) ||
        !virtq_pop(queue, VIRTQ_BOTH, &request->chain))
        return NULL;
    request->status = iov_take_last(&request->chain.writable);
    if (!request->status)
        queue->fault = "a disk request has no room for its status";
    if (queue->fault || !limiter_admits(&block->limiter, &block->device)) {
        virtq_unpop(queue, request->chain.head);
        return NULL;
    }
    SLIST_REMOVE_HEAD(&block->free, link);

    int status = prepare(block, request);
    limiter_charge(&block->limiter, &block->device, 1, request->size_bytes);
    if (status != NEEDS_IO) {
        complete(block, request, status);
        return request;
    }
    block->written |= request->type != VIRTIO_BLK_T_IN;
    if (bounce_needed(&block->engine.disk, &request->job))
        SLIST_INSERT_HEAD(&block->slow, request, link);
    else
        engine_start(&block->engine, &request->job);
    return request;
}

/* A driver that turned down the offer of a flush counts on every write being durable. */
static bool needs_sync(const struct block *block, const struct block_request *request)
{
    const struct virtio_device *device = &block->device;

    return (device->offered_features & ~device->features & BIT(VIRTIO_BLK_F_FLUSH)) &&
           request->job.action != ENGINE_READ && request->job.action != ENGINE_SYNC;
}

static void finish(struct block *block, struct block_request *request, int error)
{
    if (request->job.action == ENGINE_SYNC)
        error = block->sync_error = error ? error : block->sync_error;
    /* io_uring cancels even a read when it cannot start a worker, which the user must hear of. */
    if (request->job.action != ENGINE_READ || error == ECANCELED)
        block_note_write_error(&block->device, error);
    if (error == 0 && needs_sync(block, request)) {
        request->job = (struct engine_job){.action = ENGINE_SYNC};
        engine_start(&block->engine, &request->job);
    } else {
        complete(block, request, error == 0 ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR);
    }
}

static void take_job(struct block *block, struct engine_job *job)
{
    struct block_request *request = CONTAINER_OF(job, struct block_request, job);
    /* A block device refuses a range that is not whole blocks. */
    bool unsupported = job->length > 0 && (job->error == EOPNOTSUPP || job->error == EINVAL);

    if (unsupported && request->type == VIRTIO_BLK_T_WRITE_ZEROES) {
        limiter_charge(&block->limiter, &block->device, 0, job->length);
        SLIST_INSERT_HEAD(&block->slow, request, link);
    } else {
        /* A discard is only advice. */
        finish(block, request, unsupported ? 0 : job->error);
    }
}

/* Takes what has finished, or with `wait` everything. Returns whether there was anything. */
static bool collect(struct block *block, bool wait)
{
    for (bool any = false;; any = true) {
        struct engine_job *job = engine_finished(&block->engine, wait);
        struct block_request *slow = SLIST_FIRST(&block->slow);

        if (job) {
            take_job(block, job);
        } else if (slow && block->engine.in_flight == 0) {
            SLIST_REMOVE_HEAD(&block->slow, link);
            finish(block, slow, bounce_run(&block->engine, block->memory->bounce, &slow->job));
        } else {
            return any;
        }
    }
}

void block_work(struct virtio_device *device)
{
    struct block *block = block_of(device);
    uint64_t cost_bytes = 0;

    /* Everything that can start goes to the host in one call, and frees room for more. */
    for (unsigned started = 0; started < BLOCK_TURN_BUDGET && cost_bytes < TURN_BUDGET_BYTES;) {
        const struct block_request *request = start_request(block);

        if (request) {
            started++;
            cost_bytes += request->size_bytes + request->job.length;
        } else if (!collect(block, false)) {
            return;
        }
    }
    collect(block, false);
    virtio_work_again(device);
}

void block_rest(struct virtio_device *device)
{
    struct block *block = block_of(device);

    if (pace_count(&block->pace, block->unpaced_requests))
        pace_judge(&block->pace, monotonic_ns());
    block->unpaced_requests = 0;
    if (block->pace.napping)
        engine_nap(&block->engine, PACE_NAP_NS);
}

void block_drain(struct virtio_device *device)
{
    collect(block_of(device), true);
}
