/* Descriptors, planned failures, the clock, eventfds and epoll. */
#include "fuzz/host/fake_internal.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

/* Past any real one, so a call that is not wrapped fails with EBADF. */
#define FIRST_NUMBER (1 << 30)
#define FDS_MAX      2048
#define GATHER_BYTES (2 * MIB)
/* A wait ends early, so that it is the input that lets long deadlines pass. */
#define SLEEP_MAX_MS 100

struct host host;
bool host_active;

static struct host_fd fds[FDS_MAX];
static unsigned fds_used, first_free;
static struct host_fd *news[FDS_MAX];
static unsigned news_count;

void host_start(void)
{
    host = (struct host){.now_ns = 1000 * NS_PER_S};
    host_active = true;
}

void host_finish(void)
{
    require(fds_used == 0, "a descriptor has leaked");
    host_active = false;
}

int host_fate_among(enum host_call call, const int *ways, size_t count)
{
    struct host_plan *plan = &host.plans[call];

    if (plan->skip > 0) {
        plan->skip--;
    } else if (plan->count > 0) {
        plan->count--;
        return errno = ways[plan->choice % count];
    }
    return 0;
}

bool host_set_up_fails(void)
{
    return host_fate(HOST_SET_UP, ENOMEM, EINVAL, EBUSY, EACCES, EPERM, EROFS, EAGAIN, ENXIO);
}

struct host_fd *host_open(enum host_kind kind)
{
    while (first_free < FDS_MAX && fds[first_free].kind != HOST_FREE)
        first_free++;
    require(first_free < FDS_MAX, "descriptors are opened without limit");
    fds_used = max_u64(fds_used, first_free + 1);
    fds[first_free] = (struct host_fd){kind, FIRST_NUMBER + (int)first_free};
    return &fds[first_free];
}

int host_try_open(enum host_kind kind)
{
    return host_set_up_fails() ? -1 : host_open(kind)->number;
}

struct host_fd *host_find(int number)
{
    if (number < FIRST_NUMBER)
        return NULL;
    require(number < FIRST_NUMBER + FDS_MAX && fds[number - FIRST_NUMBER].kind != HOST_FREE,
            "a descriptor was used after it was closed");
    return &fds[number - FIRST_NUMBER];
}

struct host_fd *host_pick(enum host_kind kind, unsigned index)
{
    unsigned count = 0;

    for (unsigned i = 0; i < fds_used; i++) {
        if (fds[i].kind == kind && count++ == index)
            return &fds[i];
    }
    return count > 0 ? host_pick(kind, index % count) : NULL;
}

void host_notify(struct host_fd *fd)
{
    if (fd->epoll_fd && !fd->has_news) {
        fd->has_news = true;
        news[news_count++] = fd;
    }
}

bool host_has_news(void)
{
    return news_count > 0;
}

static void unwatch(struct host_fd *fd)
{
    for (unsigned i = 0; fd->has_news; i++) {
        if (news[i] == fd) {
            news[i] = news[--news_count];
            fd->has_news = false;
        }
    }
    fd->epoll_fd = 0;
}

WRAP(int, close, int number)
{
    struct host_fd *fd = host_find(number);

    if (!fd)
        return __real_close(number);
    unwatch(fd);
    fd->kind = HOST_FREE;
    first_free = min_u64(first_free, fd - fds);
    while (fds_used > 0 && fds[fds_used - 1].kind == HOST_FREE)
        fds_used--;
    return 0;
}

WRAP(int, fcntl, int number, int command, void *argument)
{
    const struct host_fd *fd = host_find(number);

    if (!fd)
        return __real_fcntl(number, command, argument);
    if (host_set_up_fails())
        return -1;
    if (command != F_DUPFD_CLOEXEC)
        return 0;

    struct host_fd *copy = host_open(fd->kind);
    copy->ioctl = fd->ioctl;
    copy->stream = fd->stream;
    return copy->number;
}

WRAP(int, ioctl, int number, unsigned long request, ...)
{
    struct host_fd *fd = host_find(number);
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return fd && fd->ioctl ? fd->ioctl(fd, request, argument) : host_fail(ENOTTY);
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *time)
{
    if (!host_active || clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, time);
    host.now_ns += NS_PER_US;
    *time = (struct timespec){(time_t)(host.now_ns / NS_PER_S), (long)(host.now_ns % NS_PER_S)};
    return 0;
}

WRAP(void *, calloc, size_t count, size_t size_bytes)
{
    return host_active && host_set_up_fails() ? NULL : __real_calloc(count, size_bytes);
}

WRAP(void *, mmap, void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return host_active && host_set_up_fails()
               ? MAP_FAILED
               : __real_mmap(address, length, protection, flags, fd, offset);
}

WRAP(int, eventfd, unsigned count, int flags)
{
    return host_active ? host_try_open(HOST_EVENT) : __real_eventfd(count, flags);
}

WRAP(int, eventfd_write, int number, eventfd_t count)
{
    struct host_fd *fd = host_find(number);

    if (!fd)
        return __real_eventfd_write(number, count);
    fd->count += count;
    host_notify(fd);
    return 0;
}

WRAP(int, epoll_create1, int flags)
{
    (void)flags;
    return host_try_open(HOST_PLAIN);
}

WRAP(int, epoll_ctl, int epoll_fd, int operation, int number, struct epoll_event *event)
{
    struct host_fd *fd = host_find(number);

    if (!fd || (operation == EPOLL_CTL_ADD) != (fd->epoll_fd == 0))
        return host_fail(EINVAL);
    if (operation == EPOLL_CTL_ADD && host_fate(HOST_SET_UP, ENOMEM, ENOSPC))
        return -1;
    /* As for a regular file. */
    if (fd->kind == HOST_STREAM && fd->file.flags)
        return host_fail(EPERM);
    unwatch(fd);
    if (operation != EPOLL_CTL_DEL) {
        fd->epoll_fd = epoll_fd;
        fd->watch = *event;
        host_notify(fd);
    }
    return 0;
}

static uint32_t events_of(const struct host_fd *fd)
{
    uint32_t events = fd->count > 0 ? EPOLLIN : 0;

    if (fd->kind == HOST_STREAM)
        events = host_stream_events(&fd->stream);
    return events & (fd->watch.events | EPOLLERR | EPOLLHUP);
}

WRAP(int, epoll_pwait, int epoll_fd, struct epoll_event *events, int most, int timeout_ms,
     const sigset_t *mask)
{
    unsigned kept = 0;
    int count = 0;

    (void)mask;
    if (host_fate(HOST_WAIT, EINTR))
        return -1;
    for (unsigned i = 0; i < news_count; i++) {
        struct host_fd *fd = news[i];
        bool taken = fd->epoll_fd == epoll_fd && count < most;
        uint32_t ready = events_of(fd);

        if (taken && ready)
            events[count++] = (struct epoll_event){ready, fd->watch.data};
        fd->has_news = !taken || (ready && !(fd->watch.events & EPOLLET));
        if (fd->has_news)
            news[kept++] = fd;
    }
    news_count = kept;
    if (count == 0 && timeout_ms > 0)
        host.now_ns += min_u64(timeout_ms, SLEEP_MAX_MS) * NS_PER_MS;
    return count;
}

size_t host_parts_bytes(const struct iovec *parts, int count)
{
    size_t size_bytes = 0;

    require(count >= 0 && count <= IOV_MAX, "a call has more parts than the kernel takes");
    for (int i = 0; i < count; i++)
        size_bytes += parts[i].iov_len;
    return size_bytes;
}

/* The sanitizers and the referee see these copies as the caller's own. */
const uint8_t *host_gather(const struct iovec *parts, size_t length)
{
    static uint8_t gathered[GATHER_BYTES];

    require(length <= sizeof(gathered), "one write is larger than any device may make");
    for (size_t done = 0; done < length; done += parts++->iov_len)
        memcpy(gathered + done, parts->iov_base, min_u64(parts->iov_len, length - done));
    require_initialized(gathered, length);
    host.moved_bytes += length;
    return gathered;
}

void host_scatter(const struct iovec *parts, size_t offset, const uint8_t *data, uint8_t filler,
                  size_t length)
{
    for (size_t done = 0; done < length; parts++) {
        size_t skipped = min_u64(offset, parts->iov_len);
        size_t piece = min_u64(parts->iov_len - skipped, length - done);

        if (piece > 0 && data)
            memcpy((uint8_t *)parts->iov_base + skipped, data + done, piece);
        else if (piece > 0)
            memset((uint8_t *)parts->iov_base + skipped, filler, piece);
        offset -= skipped;
        done += piece;
    }
    host.moved_bytes += length;
}

/* The host is 203.0.113.1 and 2001:db8:1::1, and has a link with no address. */
WRAP(int, getifaddrs, struct ifaddrs **list)
{
    static struct sockaddr_in ipv4 = {AF_INET, .sin_addr = {0x017100cb}};
    static struct sockaddr_in6 ipv6 = {AF_INET6,
                                       .sin6_addr = {{{0x20, 1, 0xd, 0xb8, 0, 1, [15] = 1}}}};
    static struct ifaddrs entries[] = {
        {&entries[1], .ifa_addr = (struct sockaddr *)&ipv4},
        {&entries[2], .ifa_addr = (struct sockaddr *)&ipv6},
        {NULL},
    };

    *list = entries;
    return host_set_up_fails() ? -1 : 0;
}

WRAP(void, freeifaddrs, struct ifaddrs *list)
{
    (void)list;
}
