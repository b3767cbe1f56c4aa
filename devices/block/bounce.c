#include "devices/block/bounce.h"

#include <string.h>

bool bounce_needed(const struct disk *disk, const struct engine_job *job)
{
    uint64_t bits = job->offset;

    if (disk->alignment == 1 || job->data.count == 0)
        return false;
    for (unsigned i = 0; i < job->data.count; i++)
        bits |= (uintptr_t)job->data.parts[i].iov_base | job->data.parts[i].iov_len;
    return bits % disk->alignment != 0;
}

/* Whole blocks of the disk, or its tail, as they lie in the buffer. */
struct window {
    enum disk_file file;
    uint64_t start, end;
};

static struct window window_at(const struct disk *disk, uint64_t offset, uint64_t job_end)
{
    uint64_t tail = align_down(disk->size_bytes, disk->alignment);
    uint64_t start = align_down(offset, disk->alignment);
    uint64_t end = min_u64(align_up(job_end, disk->alignment), start + BOUNCE_BYTES);

    if (start == tail)
        return (struct window){DISK_TAIL, start, disk->size_bytes};
    return (struct window){DISK_DATA, start, min_u64(end, tail)};
}

static int transfer(struct engine *engine, enum engine_action action, const struct window *window,
                    void *buffer)
{
    struct iovec part = {buffer, window->end - window->start};
    struct engine_job job = {
        .action = action,
        .file = window->file,
        .offset = window->start,
        .data = {&part, 1, part.iov_len},
    };

    return engine_run(engine, &job);
}

int bounce_run(struct engine *engine, uint8_t *buffer, const struct engine_job *job)
{
    bool reading = job->action == ENGINE_READ;
    bool zeroing = !reading && job->action != ENGINE_WRITE;
    uint64_t end = job->offset + (zeroing ? job->length : job->data.size_bytes);
    int error = 0;

    for (uint64_t offset = job->offset; offset < end && error == 0;) {
        struct window window = window_at(&engine->disk, offset, end);
        size_t length = min_u64(window.end, end) - offset;
        uint8_t *bytes = buffer + (offset - window.start);

        if (reading || length != window.end - window.start)
            error = transfer(engine, ENGINE_READ, &window, buffer);
        if (error != 0)
            break;

        if (reading)
            iov_write(&job->data, offset - job->offset, bytes, length);
        else if (zeroing)
            memset(bytes, 0, length);
        else
            iov_read(&job->data, offset - job->offset, bytes, length);
        if (!reading)
            error = transfer(engine, ENGINE_WRITE, &window, buffer);
        offset += length;
    }
    return error;
}
