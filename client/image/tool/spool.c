#include "client/image/tool/spool.h"

#include "base/io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

bool is_all_zeros(const char *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

int spool_reserve(struct spool *spool, uint64_t size_bytes, struct content *content,
                  struct error *err)
{
    if (!range_fits(spool->size_bytes, size_bytes, SPOOL_MAX_BYTES))
        return error_config(err, "its content passes the limit of %" PRIu64 " GiB",
                            SPOOL_MAX_BYTES / GIB);
    *content = (struct content){.offset = spool->size_bytes, .size_bytes = size_bytes};
    spool->size_bytes += size_bytes;
    return 0;
}

int spool_write(struct spool *spool, const struct content *content, uint64_t offset,
                const void *bytes, size_t length, struct error *err)
{
    if (!range_fits(offset, length, content->size_bytes))
        return error_config(err, "a file is longer than its header says");
    /* Zeros, which compress to nothing in a hostile archive, take no room here either. */
    if (is_all_zeros(bytes, length))
        return 0;
    if (pwrite_full(spool->fd, bytes, length, content->offset + offset) < 0)
        return error_host(err, "cannot write a temporary file beside the image: %m");
    return 0;
}

int reader_open(struct reader *reader, const struct spool *spool, const struct content *content,
                struct error *err)
{
    reader->spool = spool;
    reader->left = *content;
    reader->fd = content->path ? open(content->path, O_RDONLY | O_CLOEXEC) : -1;
    if (content->path && reader->fd < 0)
        return error_config(err, "cannot read %s: %m", content->path);
    return 0;
}

ssize_t reader_next(struct reader *reader, struct error *err)
{
    struct content *left = &reader->left;
    size_t wanted = min_u64(left->size_bytes, sizeof(reader->chunk));
    ssize_t got = left->path ? read_full(reader->fd, reader->chunk, wanted)
                             : pread_full(reader->spool->fd, reader->chunk, wanted, left->offset);

    if (got < 0)
        return error_host(err, "cannot read %s: %m", left->path ? left->path : "a temporary file");
    if (left->size_bytes != CONTENT_SIZE_UNKNOWN) {
        if ((size_t)got < wanted && left->path)
            return error_host(err, "%s shrank while it was read", left->path);
        /* The spool may end in zeros that were never written. */
        memset(reader->chunk + got, 0, wanted - (size_t)got);
        got = (ssize_t)wanted;
        left->offset += wanted;
        left->size_bytes -= wanted;
    }
    progress_advance(reader->spool->progress, (uint64_t)got);
    return got;
}

void reader_close(struct reader *reader)
{
    close_fd(&reader->fd);
}
