/*
 * Device code reports here each access that it makes to guest memory by itself; what it hands to
 * a system call shows in that call. In the monitor these functions are empty. A program that links
 * the devices_observed target defines them, and is called on the thread that made the access.
 *
 * Copies between the device's own buffers come here too: an observer ignores what is not guest RAM.
 */
#pragma once

#include <stddef.h>
#include <string.h>

#ifdef THIMBLE_OBSERVED
/* `copy` was just read from `from`. The device goes by what the observer leaves in it. */
void observe_fetch(const void *from, void *copy, size_t length);
/* `bytes`, or zeros if it is NULL, were just written to `to`. */
void observe_store(void *to, const void *bytes, size_t length);
#else
#define observe_fetch(from, copy, length) ((void)0)
#define observe_store(to, bytes, length)  ((void)0)
#endif

/* memcpy(), where either side may be guest memory. */
static inline void observed_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
    observe_fetch(from, to, length);
    observe_store(to, from, length);
}

static inline void observed_zero(void *to, size_t length)
{
    memset(to, 0, length);
    observe_store(to, NULL, length);
}
