/* The tape's descriptors, and the device's dealings with the guest. */
#include "tools/trace/tape.h"

#include "base/observe.h"
#include "base/sync.h"

#include <assert.h>
#include <linux/virtio_ring.h>

#define ERRNO_MAX 4095
/* Enough for a request's header, or for all the headers of a frame. */
#define CHAIN_PREVIEW_BYTES 192

_Thread_local struct tape *tape;

unsigned tape_count(enum record_type type, unsigned count, unsigned most)
{
    struct record record = {type, {count}};

    tape_exchange(&record);
    if ((uint64_t)record.values[0] > most)
        tape_refuse("its count is too large");
    return record.values[0];
}

void tape_check_result(int64_t result, uint64_t most)
{
    if (result < -ERRNO_MAX || (result > 0 && (uint64_t)result > most))
        tape_refuse("its result is out of range");
}

static unsigned first_free_place(void)
{
    unsigned place = 0;

    while (place < tape->fds_used && tape->fds[place].open)
        place++;
    assert(place < TAPE_FDS_MAX);
    return place;
}

int64_t tape_name(int fd)
{
    for (unsigned place = 0; place < tape->fds_used; place++) {
        if (tape->fds[place].open && tape->fds[place].fd == fd)
            return place;
    }

    unsigned place = first_free_place();
    tape->fds[place] = (struct tape_fd){.open = true, .fd = fd};
    tape->fds_used = max_u64(tape->fds_used, place + 1);
    return place;
}

int tape_false_fd(void)
{
    int fd = TAPE_FIRST_FALSE_FD + (int)first_free_place();

    tape_name(fd);
    return fd;
}

void tape_forget_files(void)
{
    for (unsigned place = 0; place < tape->fds_used; place++)
        tape->fds[place].open &= tape->fds[place].watched;
}

static int64_t address_of(const void *pointer)
{
    const struct guest_memory *memory = tape->device->host->memory;

    for (unsigned i = 0; i < memory->region_count; i++) {
        const struct guest_region *region = &memory->regions[i];
        uint64_t offset = (uintptr_t)pointer - (uintptr_t)memory->host - region->host_offset;

        if (offset < region->size_bytes)
            return (int64_t)(region->base.value + offset);
    }
    return TRACE_OWN_MEMORY;
}

uint64_t tape_size_of(const struct iovec *parts, int count)
{
    uint64_t size_bytes = 0;

    for (int i = 0; i < count; i++)
        size_bytes += parts[i].iov_len;
    return size_bytes;
}

static void exchange_parts(const struct iovec *parts, int count, uint64_t length, bool sending)
{
    for (int i = 0; i < count && length > 0; i++) {
        struct record record = {RECORD_RECEIVED,
                                {address_of(parts[i].iov_base)},
                                parts[i].iov_base,
                                min_u64(parts[i].iov_len, length)};

        if (sending)
            record.type = record.values[0] == TRACE_OWN_MEMORY ? RECORD_SENT : RECORD_PASSED;
        tape_exchange(&record);
        length -= record.length;
    }
}

void tape_send(const struct iovec *parts, int count, uint64_t length)
{
    exchange_parts(parts, count, length, true);
}

void tape_receive(const struct iovec *parts, int count, uint64_t length)
{
    exchange_parts(parts, count, length, false);
}

static bool lies_in(const void *pointer, const void *start, size_t size_bytes)
{
    return (uintptr_t)pointer - (uintptr_t)start < size_bytes;
}

static int64_t place_of(const void *pointer)
{
    for (unsigned i = 0; i < tape->device->ops->queue_count; i++) {
        const struct virtq *queue = &tape->device->queues[i];
        /* The flags, the index and the event index. */
        const size_t fields_bytes = 3 * sizeof(uint16_t);

        if (lies_in(pointer, queue->descriptors, queue->size * sizeof(struct vring_desc)))
            return PLACE_DESCRIPTORS + RING_PLACES * i;
        if (lies_in(pointer, queue->available, fields_bytes + queue->size * sizeof(uint16_t)))
            return PLACE_AVAILABLE + RING_PLACES * i;
        if (lies_in(pointer, queue->used,
                    fields_bytes + queue->size * sizeof(struct vring_used_elem)))
            return PLACE_USED + RING_PLACES * i;
    }
    return PLACE_BUFFER;
}

static void exchange_access(enum record_type type, const void *at, const void *bytes, size_t length)
{
    int64_t address = tape ? address_of(at) : TRACE_OWN_MEMORY;

    if (address != TRACE_OWN_MEMORY)
        tape_exchange(&(struct record){type, {address, place_of(at)}, (void *)bytes, length});
}

void observe_fetch(const void *from, void *copy, size_t length)
{
    exchange_access(RECORD_FETCH, from, copy, length);
}

void observe_store(void *to, const void *bytes, size_t length)
{
    static const uint8_t zeros[512];

    if (bytes)
        exchange_access(RECORD_STORE, to, bytes, length);
    for (size_t done = 0; !bytes && done < length; done += sizeof(zeros))
        exchange_access(RECORD_STORE, (uint8_t *)to + done, zeros,
                        min_u64(sizeof(zeros), length - done));
}

/* The fetches say all that these two do, but not so that a person can follow them. */
WRAP(bool, virtq_pop, struct virtq *queue, enum virtq_direction direction,
     struct virtq_chain *chain)
{
    uint8_t preview[CHAIN_PREVIEW_BYTES];
    bool taken = __real_virtq_pop(queue, direction, chain);

    if (!taken || !tape)
        return taken;

    size_t length = min_u64(sizeof(preview), chain->readable.size_bytes);
    (void)IF_LIVE((long)iov_read(&chain->readable, 0, preview, length));
    tape_exchange(
        &(struct record){RECORD_CHAIN,
                         {queue - tape->device->queues, chain->head,
                          (int64_t)chain->readable.size_bytes, (int64_t)chain->writable.size_bytes},
                         preview,
                         length});
    return true;
}

WRAP(void, virtq_unpop, struct virtq *queue, uint16_t head)
{
    if (tape)
        tape_exchange(&(struct record){RECORD_UNPOP, {queue - tape->device->queues, head}});
    __real_virtq_unpop(queue, head);
}

WRAP(void, event_signal, int event_fd)
{
    if (tape && event_fd == tape->device->irq_fd)
        tape_exchange(&(struct record){RECORD_INTERRUPT, {tape->device->interrupt_status}});
    if (tape_is_live)
        __real_event_signal(event_fd);
}

const char *tape_turn(void)
{
    virtio_device_step(tape->device, false);

    const char *fault = atomic_exchange(&tape->device->fault, NULL);
    if (fault)
        tape_exchange(&(struct record){RECORD_FAULT, {0}, (void *)fault, strlen(fault)});
    return fault;
}
