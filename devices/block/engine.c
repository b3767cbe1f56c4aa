#include "devices/block/engine.h"

#include <assert.h>
#include <fcntl.h>

/* The disk's first files; the ring never sees its lock. */
#define RING_FILE_COUNT DISK_LOCK

static int restrict_ring(struct io_uring *ring, bool swappable)
{
    struct io_uring_restriction rules[] = {
        {.opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FALLOCATE},
        /*
         * Newer kernels leave io_uring_register() unrestricted unless a rule names it. Enabling is
         * harmless to allow, since it works only once.
         */
        {.opcode = IORING_RESTRICTION_REGISTER_OP,
         .register_op = swappable ? IORING_REGISTER_FILES_UPDATE : IORING_REGISTER_ENABLE_RINGS},
    };

    return io_uring_register_restrictions(ring, rules, ARRAY_SIZE(rules));
}

int engine_init(struct engine *engine, enum block_engine kind, bool swappable, struct error *err)
{
    struct io_uring *ring = &engine->ring;

    if (kind == BLOCK_ENGINE_SYNC)
        return 0;
    errno = -io_uring_queue_init(ENGINE_DEPTH, ring, IORING_SETUP_R_DISABLED);
    if (errno != 0 && kind == BLOCK_ENGINE_AUTO)
        return 0;
    if (errno != 0)
        return error_host(err, "this host refuses io_uring: %m; use the synchronous engine");
    engine->has_ring = true;

    /* A kernel older than 5.15 lacks this, and keeps its own limit. */
    io_uring_register_iowq_max_workers(ring, (unsigned[]){BLOCK_WORKERS_MAX, 1});

    /* seccomp does not see what a ring does, so one that is not restricted must never run. */
    int result = io_uring_register_files(ring, engine->disk.fds, RING_FILE_COUNT);
    if (result == 0)
        result = restrict_ring(ring, swappable);
    if (result == 0)
        result = io_uring_enable_rings(ring);
    if (result != 0) {
        errno = -result;
        return error_host(err, "cannot restrict a disk's io_uring: %m; use the synchronous engine");
    }
    return 0;
}

void engine_destroy(struct engine *engine)
{
    if (engine->has_ring)
        io_uring_queue_exit(&engine->ring);
    disk_close(&engine->disk);
}

static int fallocate_mode(const struct engine_job *job)
{
    return FALLOC_FL_KEEP_SIZE |
           (job->action == ENGINE_PUNCH_HOLE ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE);
}

static ssize_t call_host(int fd, const struct engine_job *job)
{
    switch (job->action) {
    case ENGINE_READ:
        return preadv(fd, job->data.parts, (int)job->data.count, (off_t)job->offset);
    case ENGINE_WRITE:
        return pwritev(fd, job->data.parts, (int)job->data.count, (off_t)job->offset);
    case ENGINE_SYNC:
        return fdatasync(fd);
    default:
        return fallocate(fd, fallocate_mode(job), (off_t)job->offset, (off_t)job->length);
    }
}

static void queue_on_ring(struct engine *engine, struct engine_job *job)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&engine->ring);
    int file = job->file;

    assert(entry);
    switch (job->action) {
    case ENGINE_READ:
        io_uring_prep_readv(entry, file, job->data.parts, job->data.count, job->offset);
        break;
    case ENGINE_WRITE:
        io_uring_prep_writev(entry, file, job->data.parts, job->data.count, job->offset);
        break;
    case ENGINE_SYNC:
        io_uring_prep_fsync(entry, file, IORING_FSYNC_DATASYNC);
        break;
    default:
        io_uring_prep_fallocate(entry, file, fallocate_mode(job), (off_t)job->offset,
                                (off_t)job->length);
        break;
    }
    io_uring_sqe_set_flags(entry, IOSQE_FIXED_FILE);
    io_uring_sqe_set_data(entry, job);
}

/* Takes a count or a negative errno. Returns false if the rest of the job must be tried. */
static bool take_result(struct engine_job *job, ssize_t result)
{
    if (result == -EINTR)
        return false;
    job->error = result < 0 ? (int)-result : 0;
    if (result < 0 || (job->action != ENGINE_READ && job->action != ENGINE_WRITE))
        return true;

    job->offset += result;
    iov_skip(&job->data, result);
    /* Someone has cut the image short. */
    if (result == 0 && job->data.size_bytes > 0)
        job->error = EIO;
    return result == 0 || job->data.size_bytes == 0;
}

bool engine_has_room(const struct engine *engine)
{
    return engine->in_flight < (engine->has_ring ? ENGINE_DEPTH : 1);
}

void engine_start(struct engine *engine, struct engine_job *job)
{
    assert(engine_has_room(engine));
    engine->in_flight++;
    if (engine->has_ring) {
        queue_on_ring(engine, job);
        return;
    }

    ssize_t result;
    do
        result = call_host(engine->disk.fds[job->file], job);
    while (!take_result(job, result < 0 ? -errno : result));
    engine->finished = job;
}

static struct engine_job *finished_on_ring(struct engine *engine, bool wait)
{
    struct io_uring *ring = &engine->ring;

    for (;;) {
        if (io_uring_cq_ready(ring) == 0 && (wait || io_uring_sq_ready(ring) > 0)) {
            int error = -io_uring_submit_and_wait(ring, wait);

            /* After a signal or a shortage of memory, the entries stay queued for the next call. */
            assert(error <= 0 || error == EINTR || error == EAGAIN || error == ENOMEM);
        }

        struct io_uring_cqe *completion;
        if (io_uring_cq_ready(ring) == 0 || io_uring_peek_cqe(ring, &completion) != 0) {
            if (wait || io_uring_sq_ready(ring) > 0)
                continue;
            return NULL;
        }

        struct engine_job *job = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(ring, completion);
        if (take_result(job, result))
            return job;
        queue_on_ring(engine, job);
    }
}

struct engine_job *engine_finished(struct engine *engine, bool wait)
{
    if (engine->in_flight == 0)
        return NULL;

    struct engine_job *job = engine->has_ring ? finished_on_ring(engine, wait) : engine->finished;
    if (job)
        engine->in_flight--;
    return job;
}

/* Not a futex: once interrupted, a timed one goes on by restart_syscall, which no filter allows. */
void engine_nap(struct engine *engine, uint64_t length_ns)
{
    struct __kernel_timespec length = {.tv_nsec = (long long)length_ns};
    struct io_uring_getevents_arg wait = {.ts = (uintptr_t)&length};

    if (engine->has_ring)
        io_uring_enter2(engine->ring.ring_fd, 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG,
                        (sigset_t *)&wait, sizeof(wait));
}

int engine_run(struct engine *engine, struct engine_job *job)
{
    assert(engine->in_flight == 0);
    engine_start(engine, job);
    engine_finished(engine, true);
    return job->error;
}

int engine_swap(struct engine *engine, struct disk *disk)
{
    assert(engine->in_flight == 0);
    if (engine->has_ring) {
        /* liburing's helper uses another opcode from one version to the next. */
        struct io_uring_files_update update = {.fds = (uintptr_t)disk->fds};
        int result = io_uring_register(engine->ring.ring_fd, IORING_REGISTER_FILES_UPDATE, &update,
                                       RING_FILE_COUNT);

        if (result != RING_FILE_COUNT)
            return result < 0 ? -result : EIO;
    }

    struct disk old = engine->disk;
    engine->disk = *disk;
    if (disk->fds[DISK_LOCK] < 0)
        engine->disk.fds[DISK_LOCK] = take_fd(&old.fds[DISK_LOCK]);
    *disk = old;
    return 0;
}
