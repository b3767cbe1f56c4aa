/* Small helpers with no state. Any thread. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S  UINT64_C(1000000000)
/* The deadline of something that may wait for ever. */
#define NEVER_NS UINT64_MAX

#define BIT(n)                              (UINT64_C(1) << (n))
#define ARRAY_SIZE(array)                   (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define PACKED                    __attribute__((packed))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t align_down(uint64_t value, uint64_t power_of_two)
{
    return value & ~(power_of_two - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t power_of_two)
{
    return align_down(value + power_of_two - 1, power_of_two);
}

/* Whether [offset, offset + length) lies in [0, size). Safe from overflow. */
static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline uint64_t timespec_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

/*
 * Where the vDSO cannot read the host's clock source, as with an HPET, it makes a system call,
 * which fails in the monitor's jail. It always knows the time of the last tick. The end of that
 * tick is taken, so that time hardly ever steps back as the jail closes.
 */
static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now, tick;

    if (clock_gettime(clock, &now) == 0)
        return timespec_ns(now);
    clock = clock == CLOCK_REALTIME ? CLOCK_REALTIME_COARSE : CLOCK_MONOTONIC_COARSE;
    clock_gettime(clock, &now);
    clock_getres(clock, &tick);
    return timespec_ns(now) + timespec_ns(tick);
}

static inline uint64_t monotonic_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

/* Rounded up, as a timeout for epoll. */
static inline int ms_until(uint64_t end_ns, uint64_t now_ns)
{
    return end_ns <= now_ns ? 0 : (int)min_u64((end_ns - now_ns - 1) / NS_PER_MS + 1, INT32_MAX);
}

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
static inline void close_fd(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* Moves a descriptor out of an AUTO_CLOSE variable. */
static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

static inline void free_indirect(void *pointer)
{
    free(*(void **)pointer);
}

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
#define AUTO_FREE  __attribute__((cleanup(free_indirect)))
