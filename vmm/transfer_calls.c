/*
 * The monitor's own versions of the C library's reads and writes. Linux has a system call for each
 * of them, but two calls can do all that they do, and so the filters need allow only those two.
 */
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* In place of an offset: where the file or the stream stands. */
#define CURRENT_POSITION ((off_t)(-1))

/* The C library's headers give the parameters reserved names. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    return syscall(SYS_preadv2, fd, parts, (long)count, offset, 0L, 0L);
}

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    return syscall(SYS_pwritev2, fd, parts, (long)count, offset, 0L, 0L);
}

ssize_t readv(int fd, const struct iovec *parts, int count)
{
    return preadv(fd, parts, count, CURRENT_POSITION);
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return pwritev(fd, parts, count, CURRENT_POSITION);
}

ssize_t read(int fd, void *buffer, size_t length)
{
    return readv(fd, &(struct iovec){buffer, length}, 1);
}

ssize_t write(int fd, const void *bytes, size_t length)
{
    return writev(fd, &(struct iovec){(void *)bytes, length}, 1);
}

int eventfd_write(int fd, eventfd_t count)
{
    return write(fd, &count, sizeof(count)) < 0 ? -1 : 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
