/* The system calls that device code makes. No path is recorded, and the player uses none. */
#include "base/unix_socket.h"
#include "tools/trace/tape.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A record whose values so far are the call's arguments. */
#define CALL(type, fd, ...) (&(struct record){type, {tape_name(fd), __VA_ARGS__}})

/* Adds the live call's result and errno to the record. Returns, and sets, those of the trace. */
static long answer(struct record *record, long result, uint64_t most)
{
    int64_t *value = &record->values[record_kinds[record->type].outputs];

    *value = result < 0 ? -errno : result;
    tape_exchange(record);
    tape_check_result(*value, most);
    if (*value >= 0)
        return *value;
    errno = (int)-*value;
    return -1;
}

/* The same for a call that makes a descriptor. */
static int answer_fd(struct record *record, long fd)
{
    if (answer(record, fd < 0 ? -1 : tape_is_live ? tape_name((int)fd) : 0, TAPE_FDS_MAX) < 0)
        return -1;
    return tape_is_live ? (int)fd : tape_false_fd();
}

static int opened(long fd)
{
    return answer_fd(&(struct record){RECORD_OPEN}, fd);
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now)
{
    if (!tape)
        return __real_clock_gettime(clock, now);

    struct record record = {RECORD_CLOCK, {IF_LIVE((long)clock_ns(clock))}};
    tape_exchange(&record);
    *now = (struct timespec){(time_t)(record.values[0] / NS_PER_S),
                             (long)(record.values[0] % NS_PER_S)};
    return 0;
}

WRAP(int, epoll_ctl, int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    if (!tape)
        return __real_epoll_ctl(epoll_fd, operation, fd, event);

    struct record *record = CALL(RECORD_WATCH, fd, operation, event ? event->events : 0);
    if (answer(record, IF_LIVE(epoll_ctl(epoll_fd, operation, fd, event)), 0) < 0)
        return -1;

    struct tape_fd *entry = &tape->fds[record->values[0]];
    entry->watched = event && operation != EPOLL_CTL_DEL;
    if (entry->watched)
        entry->watch = event->data;
    return 0;
}

static void exchange_event(struct epoll_event *event)
{
    struct record record = {RECORD_EVENT};

    for (unsigned place = 0; tape_is_live && place < tape->fds_used; place++) {
        if (tape->fds[place].watched && tape->fds[place].watch.u64 == event->data.u64)
            record = (struct record){RECORD_EVENT, {place, event->events}};
    }
    tape_exchange(&record);
    if ((uint64_t)record.values[0] >= tape->fds_used || !tape->fds[record.values[0]].watched)
        tape_refuse("the device does not watch that descriptor");
    *event = (struct epoll_event){(uint32_t)record.values[1], tape->fds[record.values[0]].watch};
}

/* The recorder does the waiting, between turns. */
WRAP(int, epoll_pwait, int epoll_fd, struct epoll_event *events, int most, int timeout_ms,
     const sigset_t *mask)
{
    if (!tape)
        return __real_epoll_pwait(epoll_fd, events, most, timeout_ms, mask);

    long found = IF_LIVE(epoll_pwait(epoll_fd, events, most, 0, mask));
    unsigned count = tape_count(RECORD_POLL, found < 0 ? 0 : found, most);
    for (unsigned i = 0; i < count; i++)
        exchange_event(&events[i]);
    tape_reap();
    return (int)count;
}

WRAP(int, open, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!tape)
        return __real_open(path, flags, mode);
    return opened(IF_LIVE(__real_open(path, flags, mode)));
}

WRAP(int, unix_listen, const char *path, struct error *err)
{
    return tape ? opened(IF_LIVE(unix_listen(path, err))) : __real_unix_listen(path, err);
}

WRAP(int, unix_connect, const char *path, struct error *err)
{
    return tape ? opened(IF_LIVE(unix_connect(path, err))) : __real_unix_connect(path, err);
}

WRAP(int, socket, int domain, int type, int protocol)
{
    if (!tape)
        return __real_socket(domain, type, protocol);
    return opened(IF_LIVE(socket(domain, type, protocol)));
}

WRAP(int, accept4, int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    if (!tape)
        return __real_accept4(fd, address, length, flags);

    struct record *record = CALL(RECORD_ACCEPT, fd);
    return answer_fd(record, IF_LIVE(accept4(fd, address, length, flags)));
}

/* Only a set-up that has failed does this, and that is never kept. */
WRAP(int, unlink, const char *path)
{
    return tape ? (int)IF_LIVE(unlink(path)) : __real_unlink(path);
}

WRAP(int, close, int fd)
{
    if (!tape)
        return __real_close(fd);

    struct record *record = CALL(RECORD_CLOSE, fd);
    tape_exchange(record);
    tape->fds[record->values[0]] = (struct tape_fd){0};
    return (int)IF_LIVE(close(fd));
}

/* As in the C library, the third argument is read whether or not there is one. */
WRAP(int, fcntl, int fd, int request, ...)
{
    va_list rest;

    va_start(rest, request);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (!tape)
        return __real_fcntl(fd, request, argument);

    long result = IF_LIVE(__real_fcntl(fd, request, argument));
    if (request == F_DUPFD_CLOEXEC)
        return opened(result);
    return (int)answer(CALL(RECORD_CONTROL, fd, request, request == F_SETFL ? (int)argument : 0),
                       result, INT_MAX);
}

WRAP(int, ioctl, int fd, unsigned long request, ...)
{
    va_list rest;

    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!tape)
        return __real_ioctl(fd, request, argument);

    int64_t number = request == TUNSETOFFLOAD ? (intptr_t)argument : 0;
    long result = answer(CALL(RECORD_CONTROL, fd, (int64_t)request, number),
                         IF_LIVE(__real_ioctl(fd, request, argument)), INT_MAX);
    if (result == 0 && request == TUNGETIFF) {
        short *flags = &((struct ifreq *)argument)->ifr_flags;

        tape_receive(&(struct iovec){flags, sizeof(*flags)}, 1, sizeof(*flags));
    }
    return (int)result;
}

WRAP(int, setsockopt, int fd, int level, int option, const void *value, socklen_t length)
{
    if (!tape)
        return __real_setsockopt(fd, level, option, value, length);
    return (int)answer(CALL(RECORD_CONTROL, fd, option, level),
                       IF_LIVE(setsockopt(fd, level, option, value, length)), 0);
}

WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
    if (!tape)
        return __real_connect(fd, address, length);

    const char *suffix = strrchr(((const struct sockaddr_un *)address)->sun_path, '_');
    struct record *record = CALL(RECORD_CONNECT, fd, suffix ? strtoll(suffix + 1, NULL, 10) : -1);
    return (int)answer(record, IF_LIVE(connect(fd, address, length)), 0);
}

WRAP(int, shutdown, int fd, int how)
{
    if (!tape)
        return __real_shutdown(fd, how);
    return (int)answer(CALL(RECORD_SHUTDOWN, fd, how), IF_LIVE(shutdown(fd, how)), 0);
}

static ssize_t transfer(enum record_type type, int fd, const struct iovec *parts, int count,
                        off_t offset, long live_result)
{
    uint64_t size_bytes = tape_size_of(parts, count);
    long moved = answer(CALL(type, fd, (int64_t)size_bytes, offset), live_result, size_bytes);

    if (moved > 0 && (type == RECORD_READV || type == RECORD_PREADV))
        tape_receive(parts, count, moved);
    else if (moved > 0)
        tape_send(parts, count, moved);
    return moved;
}

WRAP(ssize_t, readv, int fd, const struct iovec *parts, int count)
{
    if (!tape)
        return __real_readv(fd, parts, count);
    return transfer(RECORD_READV, fd, parts, count, 0, IF_LIVE(readv(fd, parts, count)));
}

WRAP(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    if (!tape)
        return __real_writev(fd, parts, count);
    return transfer(RECORD_WRITEV, fd, parts, count, 0, IF_LIVE(writev(fd, parts, count)));
}

WRAP(ssize_t, write, int fd, const void *bytes, size_t length)
{
    if (!tape)
        return __real_write(fd, bytes, length);
    return transfer(RECORD_WRITEV, fd, &(struct iovec){(void *)bytes, length}, 1, 0,
                    IF_LIVE(write(fd, bytes, length)));
}

WRAP(ssize_t, preadv, int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!tape)
        return __real_preadv(fd, parts, count, offset);
    return transfer(RECORD_PREADV, fd, parts, count, offset,
                    IF_LIVE(preadv(fd, parts, count, offset)));
}

WRAP(ssize_t, pwritev, int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!tape)
        return __real_pwritev(fd, parts, count, offset);
    return transfer(RECORD_PWRITEV, fd, parts, count, offset,
                    IF_LIVE(pwritev(fd, parts, count, offset)));
}

WRAP(int, fdatasync, int fd)
{
    if (!tape)
        return __real_fdatasync(fd);
    return (int)answer(CALL(RECORD_SYNC, fd), IF_LIVE(fdatasync(fd)), 0);
}

WRAP(int, fallocate, int fd, int mode, off_t offset, off_t length)
{
    if (!tape)
        return __real_fallocate(fd, mode, offset, length);
    return (int)answer(CALL(RECORD_FALLOCATE, fd, mode, offset, length),
                       IF_LIVE(fallocate(fd, mode, offset, length)), 0);
}
