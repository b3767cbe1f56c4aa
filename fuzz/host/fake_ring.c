/* One io_uring. An operation moves its bytes when it finishes, which may be late and out of order.
 */
#include "fuzz/host/fake_internal.h"

#include <liburing.h>

#define ENTRIES_MAX 256
#define FILES_MAX   4

static struct {
    struct host_fd *fd;
    unsigned sq_head, sq_tail, cq_head, cq_tail, flags, cq_mask;
    uint64_t allowed_opcodes;
    bool restricted, enabled;
    struct host_file files[FILES_MAX];
    unsigned waiting_count;
} kernel;

static struct io_uring_sqe entries[ENTRIES_MAX], waiting[2 * ENTRIES_MAX];
static struct io_uring_cqe completions[2 * ENTRIES_MAX];

static int set_up_result(void)
{
    return host_set_up_fails() ? -errno : 0;
}

WRAP(int, io_uring_queue_init, unsigned count, struct io_uring *ring, unsigned flags)
{
    if (host_set_up_fails())
        return -errno;
    require(count <= ENTRIES_MAX, "the ring is larger than this host knows");
    memset(&kernel, 0, sizeof(kernel));
    kernel.fd = host_open(HOST_RING);
    kernel.cq_mask = 2 * count - 1;
    *ring = (struct io_uring){
        .sq = {&kernel.sq_head, &kernel.sq_tail, .kflags = &kernel.flags, .sqes = entries,
               .ring_mask = count - 1, .ring_entries = count},
        .cq = {&kernel.cq_head, &kernel.cq_tail, .cqes = completions, .ring_mask = kernel.cq_mask,
               .ring_entries = 2 * count},
        .flags = flags,
        .ring_fd = kernel.fd->number,
        .features = IORING_FEAT_EXT_ARG,
    };
    return 0;
}

WRAP(void, io_uring_queue_exit, struct io_uring *ring)
{
    require(kernel.waiting_count == 0, "a ring was closed with I/O in flight");
    close(ring->ring_fd);
}

WRAP(int, io_uring_register_iowq_max_workers, struct io_uring *ring, unsigned *counts)
{
    (void)ring, (void)counts;
    return 0;
}

WRAP(int, io_uring_register_files, struct io_uring *ring, const int *numbers, unsigned count)
{
    (void)ring;
    if (host_set_up_fails())
        return -errno;
    for (unsigned i = 0; i < count; i++)
        kernel.files[i] = numbers[i] >= 0 ? host_find(numbers[i])->file : (struct host_file){0};
    return 0;
}

WRAP(int, io_uring_register, unsigned number, unsigned opcode, const void *argument, unsigned count)
{
    const struct io_uring_files_update *update = argument;

    (void)number;
    if (opcode != IORING_REGISTER_FILES_UPDATE)
        return -EINVAL;
    int result = __wrap_io_uring_register_files(NULL, (const int *)(uintptr_t)update->fds, count);
    return result < 0 ? result : (int)count;
}

WRAP(int, io_uring_register_restrictions, struct io_uring *ring, struct io_uring_restriction *rules,
     unsigned count)
{
    int result = set_up_result();

    (void)ring;
    kernel.restricted = result == 0;
    for (unsigned i = 0; i < count; i++)
        kernel.allowed_opcodes |=
            rules[i].opcode == IORING_RESTRICTION_SQE_OP ? BIT(rules[i].sqe_op) : 0;
    return result;
}

WRAP(int, io_uring_enable_rings, struct io_uring *ring)
{
    int result = set_up_result();

    (void)ring;
    require(kernel.restricted, "a ring was enabled without its restrictions");
    kernel.enabled = result == 0;
    return result;
}

static ssize_t perform(const struct io_uring_sqe *entry)
{
    const struct host_file *file = &kernel.files[entry->fd];
    const struct iovec *parts = (const struct iovec *)(uintptr_t)entry->addr;
    struct iovec whole = {(void *)(uintptr_t)entry->addr, entry->len};

    require(kernel.enabled && (kernel.allowed_opcodes & BIT(entry->opcode)) && file->flags,
            "an operation is one that the ring would refuse");
    switch (entry->opcode) {
    case IORING_OP_READ:
        return host_file_read(file, &whole, 1, entry->off);
    case IORING_OP_WRITE:
        return host_file_write(file, &whole, 1, entry->off);
    case IORING_OP_READV:
        return host_file_read(file, parts, (int)entry->len, entry->off);
    case IORING_OP_WRITEV:
        return host_file_write(file, parts, (int)entry->len, entry->off);
    case IORING_OP_FALLOCATE:
        return host_file_allocate(file, (int)entry->len, entry->off, entry->addr);
    default:
        return host_file_sync();
    }
}

bool host_ring_finish(unsigned index)
{
    if (kernel.waiting_count == 0)
        return false;

    struct io_uring_sqe *entry = &waiting[index % kernel.waiting_count];
    ssize_t result = perform(entry);
    completions[kernel.cq_tail++ & kernel.cq_mask] =
        (struct io_uring_cqe){entry->user_data, result < 0 ? -errno : (int)result};
    *entry = waiting[--kernel.waiting_count];
    kernel.fd->count = 1;
    host_notify(kernel.fd);
    return true;
}

WRAP(int, io_uring_submit_and_wait, struct io_uring *ring, unsigned wanted)
{
    int submitted = 0;

    kernel.sq_tail = ring->sq.sqe_head = ring->sq.sqe_tail;
    if (host_fate(HOST_SUBMIT, EINTR, EAGAIN, ENOMEM))
        return -errno;
    for (; kernel.sq_head != kernel.sq_tail; submitted++)
        waiting[kernel.waiting_count++] = entries[kernel.sq_head++ & ring->sq.ring_mask];
    while (!host.ring_stalls && host_ring_finish(0))
        continue;
    while (kernel.cq_tail - kernel.cq_head < wanted)
        require(host_ring_finish(0), "the device waits for I/O that it never started");
    return submitted;
}

WRAP(int, io_uring_submit, struct io_uring *ring)
{
    return __wrap_io_uring_submit_and_wait(ring, 0);
}
