/*
 * A disk's io_uring. The kernel changes a ring at any moment, so the engine gets a shadow of one in
 * plain memory, which changes only when it submits and when it polls.
 */
#include "devices/block/engine.h"
#include "tools/trace/tape.h"

#include <assert.h>

struct shadow_ring {
    struct io_uring real; /* The recorder's. */
    unsigned submit_head, submit_tail, submit_flags, complete_head, complete_tail;
    struct io_uring_sqe entries[ENGINE_DEPTH];
    struct io_uring_cqe completions[ENGINE_DEPTH];
    struct job {
        bool pending;
        struct io_uring_sqe entry;
    } jobs[ENGINE_DEPTH];
};

static void cast_shadow(struct io_uring *ring)
{
    struct shadow_ring *shadow = tape->ring = calloc(1, sizeof(*shadow));

    assert(shadow);
    shadow->real = *ring;
    *ring = (struct io_uring){
        .sq = {.khead = &shadow->submit_head,
               .ktail = &shadow->submit_tail,
               .kflags = &shadow->submit_flags,
               .sqes = shadow->entries,
               .ring_mask = ENGINE_DEPTH - 1,
               .ring_entries = ENGINE_DEPTH},
        .cq = {.khead = &shadow->complete_head,
               .ktail = &shadow->complete_tail,
               .cqes = shadow->completions,
               .ring_mask = ENGINE_DEPTH - 1,
               .ring_entries = ENGINE_DEPTH},
        .features = IORING_FEAT_EXT_ARG,
        .ring_fd = tape_is_live ? ring->ring_fd : tape_false_fd(),
    };
}

WRAP(int, engine_init, struct engine *engine, enum block_engine kind, bool swappable,
     struct error *err)
{
    if (IF_LIVE(__real_engine_init(engine, kind, swappable, err)) < 0)
        return -1;
    engine->has_ring = tape_count(RECORD_ENGINE, engine->has_ring, 1);
    if (engine->has_ring)
        cast_shadow(&engine->ring);
    return 0;
}

/* Only a shadow has no mapping. */
WRAP(void, io_uring_queue_exit, struct io_uring *ring)
{
    if (ring->sq.ring_ptr) {
        __real_io_uring_queue_exit(ring);
        return;
    }

    struct shadow_ring *shadow = CONTAINER_OF(ring->sq.khead, struct shadow_ring, submit_head);
    if (tape_is_live)
        __real_io_uring_queue_exit(&shadow->real);
    free(shadow);
}

static const struct iovec *parts_of(const struct io_uring_sqe *entry)
{
    return (const struct iovec *)(uintptr_t)entry->addr;
}

static uint64_t transfer_bytes(const struct io_uring_sqe *entry)
{
    bool transfers = entry->opcode == IORING_OP_READV || entry->opcode == IORING_OP_WRITEV;

    return transfers ? tape_size_of(parts_of(entry), (int)entry->len) : 0;
}

static void submit(struct shadow_ring *shadow, const struct io_uring_sqe *entry)
{
    uint64_t length = entry->opcode == IORING_OP_FALLOCATE ? entry->addr : transfer_bytes(entry);
    unsigned job = 0;

    while (job < ENGINE_DEPTH && shadow->jobs[job].pending)
        job++;
    assert(job < ENGINE_DEPTH);
    shadow->jobs[job] = (struct job){true, *entry};
    tape_exchange(&(struct record){
        RECORD_SUBMIT, {job, entry->opcode, entry->fd, (int64_t)entry->off, (int64_t)length}});
    if (entry->opcode == IORING_OP_WRITEV)
        tape_send(parts_of(entry), (int)entry->len, length);

    if (tape_is_live) {
        struct io_uring_sqe *real = io_uring_get_sqe(&shadow->real);

        *real = *entry;
        real->user_data = job;
    }
}

static void complete(struct shadow_ring *shadow)
{
    struct record record = {RECORD_COMPLETION};
    struct io_uring_cqe *real;

    if (tape_is_live && io_uring_peek_cqe(&shadow->real, &real) == 0) {
        record = (struct record){RECORD_COMPLETION, {(int64_t)real->user_data, real->res}};
        io_uring_cqe_seen(&shadow->real, real);
    }
    tape_exchange(&record);
    if ((uint64_t)record.values[0] >= ENGINE_DEPTH || !shadow->jobs[record.values[0]].pending)
        tape_refuse("no such job is pending");

    struct job *job = &shadow->jobs[record.values[0]];
    int64_t result = record.values[1];
    tape_check_result(result, transfer_bytes(&job->entry));
    if (job->entry.opcode == IORING_OP_READV && result > 0)
        tape_receive(parts_of(&job->entry), (int)job->entry.len, result);
    job->pending = false;
    shadow->completions[shadow->complete_tail++ % ENGINE_DEPTH] =
        (struct io_uring_cqe){.user_data = job->entry.user_data, .res = (int)result};
}

void tape_reap(void)
{
    struct shadow_ring *shadow = tape->ring;

    if (!shadow)
        return;

    unsigned ready = tape_is_live ? io_uring_cq_ready(&shadow->real) : 0;
    for (unsigned left = tape_count(RECORD_REAP, ready, ENGINE_DEPTH); left > 0; left--)
        complete(shadow);
}

WRAP(int, io_uring_submit_and_wait, struct io_uring *ring, unsigned wait)
{
    struct shadow_ring *shadow = tape->ring;
    int count = 0;

    for (; shadow->submit_head != ring->sq.sqe_tail; count++)
        submit(shadow, &shadow->entries[shadow->submit_head++ % ENGINE_DEPTH]);
    while (tape_is_live) {
        int error = -__real_io_uring_submit_and_wait(&shadow->real, wait);

        assert(error <= 0 || error == EINTR || error == EAGAIN || error == ENOMEM);
        if (io_uring_sq_ready(&shadow->real) == 0)
            break;
    }
    tape_reap();
    return count;
}

/* A swapped disk. */
WRAP(int, io_uring_register, unsigned fd, unsigned opcode, const void *argument, unsigned count)
{
    if (!tape)
        return __real_io_uring_register(fd, opcode, argument, count);

    struct record record = {RECORD_CONTROL, {tape_name((int)fd), opcode, count}};
    record.values[3] = IF_LIVE(io_uring_register(fd, opcode, argument, count));
    tape_exchange(&record);
    tape_check_result(record.values[3], count);
    return (int)record.values[3];
}
