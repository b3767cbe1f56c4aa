#include "host/image/tool/spool.h"

#include "base/io.h"
#include "base/sparse.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define SIZE_UNKNOWN UINT64_MAX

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
    reader->held_bytes = 0;
    reader->fd = content->path ? folder_open_file(spool->folder, content->path, err) : -1;
    return content->path && reader->fd < 0 ? -1 : 0;
}

int reader_open_stream(struct reader *reader, const struct spool *spool, int fd, struct error *err)
{
    reader_open(reader, spool, &(struct content){.size_bytes = SIZE_UNKNOWN}, err);
    reader->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return reader->fd < 0 ? error_host(err, "%m") : 0;
}

ssize_t reader_peek(struct reader *reader, struct error *err)
{
    ssize_t got = reader_next(reader, err);

    reader->held_bytes = got < 0 ? 0 : (size_t)got;
    return got;
}

ssize_t reader_next(struct reader *reader, struct error *err)
{
    struct content *left = &reader->left;
    size_t wanted = min_u64(left->size_bytes, sizeof(reader->chunk));
    ssize_t got = (ssize_t)reader->held_bytes;

    reader->held_bytes = 0;
    if (got > 0 || wanted == 0)
        return got;
    got = reader->fd >= 0 ? read_full(reader->fd, reader->chunk, wanted)
                          : pread_full(reader->spool->fd, reader->chunk, wanted, left->offset);
    if (left->path && got != (ssize_t)wanted) {
        errno = got < 0 ? errno : ENOENT; /* It has shrunk. */
        return folder_fail(reader->spool->folder, left->path, err);
    }
    if (got < 0)
        return error_host(err, "cannot read %s: %m", reader->fd >= 0 ? "it" : "a temporary file");
    if (left->size_bytes != SIZE_UNKNOWN) {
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
