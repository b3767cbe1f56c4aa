/* Deadlines on the monotonic clock, with NEVER_NS for none. Any thread. */
#pragma once

#include "base/util.h"

#include <limits.h>
#include <poll.h>

static inline uint64_t deadline_after(uint64_t time_ms)
{
    uint64_t now_ns = monotonic_ns();

    return time_ms < (NEVER_NS - now_ns) / NS_PER_MS ? now_ns + time_ms * NS_PER_MS : NEVER_NS;
}

/* For the library's timeouts, where a negative one is none. */
static inline uint64_t deadline_of_timeout(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER_NS : deadline_after((uint64_t)timeout_ms);
}

static inline bool deadline_passed(uint64_t deadline_ns)
{
    return deadline_ns != NEVER_NS && monotonic_ns() >= deadline_ns;
}

static inline struct timespec timespec_of(uint64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};
}

/* poll(), resumed after signals. */
static inline int poll_until(struct pollfd *fds, size_t count, uint64_t deadline_ns)
{
    for (;;) {
        struct timespec left = timespec_of(deadline_ns - min_u64(monotonic_ns(), deadline_ns));
        int ready = ppoll(fds, count, deadline_ns == NEVER_NS ? NULL : &left, NULL);

        if (ready >= 0 || errno != EINTR)
            return ready;
    }
}

static inline bool readable_by(int fd, uint64_t deadline_ns)
{
    return poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_ns) > 0;
}
