/* How a target says that the code under test has done what it never may. */
#pragma once

#include "base/util.h"

#include <stdio.h>
#include <string.h>

#ifdef THIMBLE_MSAN
#include <sanitizer/msan_interface.h>
#endif

static inline _Noreturn void violation(const char *what)
{
    fprintf(stderr, "Violation: %s\n", what);
    abort();
}

#define require(condition, otherwise) ((condition) ? (void)0 : violation(otherwise))

/* For bytes that leave the monitor. Only MSan can tell. */
static inline void require_initialized(const void *data, size_t length)
{
#ifdef THIMBLE_MSAN
    if (__msan_test_shadow(data, length) >= 0) {
        fprintf(stderr, "Violation: uninitialized bytes of the host have leaked\n");
        __msan_check_mem_is_initialized(data, length);
    }
#else
    (void)data, (void)length;
#endif
}

static inline bool is_all(const uint8_t *data, uint8_t byte, size_t length)
{
    return length == 0 || (data[0] == byte && memcmp(data, data + 1, length - 1) == 0);
}
