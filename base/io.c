#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>

/* The vectored calls, so that a filter that allows the block device's I/O allows these too. */
enum io_transfer {
    READ,
    PREAD,
    WRITE,
    PWRITE
};

static ssize_t transfer_once(enum io_transfer kind, int fd, struct iovec part, uint64_t offset)
{
    switch (kind) {
    case READ:
        return read(fd, part.iov_base, part.iov_len);
    case PREAD:
        return preadv(fd, &part, 1, (off_t)offset);
    case WRITE:
        return write(fd, part.iov_base, part.iov_len);
    default:
        return pwritev(fd, &part, 1, (off_t)offset);
    }
}

static ssize_t transfer_all(enum io_transfer kind, int fd, void *buffer, size_t length,
                            uint64_t offset)
{
    size_t done = 0;

    while (done < length) {
        struct iovec rest = {(char *)buffer + done, length - done};
        ssize_t moved = transfer_once(kind, fd, rest, offset + done);

        if (moved < 0 && errno == EINTR)
            continue;
        if (moved < 0)
            return -1;
        if (moved == 0) {
            errno = ENOSPC; /* Only a write reports this. */
            break;
        }
        done += (size_t)moved;
    }
    return (ssize_t)done;
}

ssize_t read_full(int fd, void *buffer, size_t length)
{
    return transfer_all(READ, fd, buffer, length, 0);
}

ssize_t pread_full(int fd, void *buffer, size_t length, uint64_t offset)
{
    return transfer_all(PREAD, fd, buffer, length, offset);
}

int write_full(int fd, const void *buffer, size_t length)
{
    return transfer_all(WRITE, fd, (void *)buffer, length, 0) == (ssize_t)length ? 0 : -1;
}

int pwrite_full(int fd, const void *buffer, size_t length, uint64_t offset)
{
    return transfer_all(PWRITE, fd, (void *)buffer, length, offset) == (ssize_t)length ? 0 : -1;
}

int write_text_file(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}
