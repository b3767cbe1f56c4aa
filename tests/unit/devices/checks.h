/* What the devices' tests share beyond the driver. */
#pragma once

#include "tests/unit/devices/driver.h"
#include "tests/unit/unit.h"

#define COUNTER(name) (virtio_device_counters(guest.device)->name)

/* A stream of bytes in which any slip shows. */
static inline uint8_t pattern_at(uint64_t position)
{
    return (uint8_t)((position + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

static inline void *pattern_fill(void *data, uint64_t position, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)data)[i] = pattern_at(position + i);
    return data;
}

static inline bool is_pattern(const void *data, uint64_t position, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (((const uint8_t *)data)[i] != pattern_at(position + i))
            return false;
    }
    return true;
}

static inline bool is_filled(const void *data, uint8_t byte, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (((const uint8_t *)data)[i] != byte)
            return false;
    }
    return true;
}

static inline void *guest_pattern(uint64_t position, size_t length)
{
    return pattern_fill(guest_alloc(length, 4096), position, length);
}

/* Reads all that a non-blocking stream has, which must be the pattern from *position on. */
static inline void read_pattern(int fd, uint64_t *position)
{
    uint8_t bytes[16384];

    for (ssize_t count; (count = read(fd, bytes, sizeof(bytes))) > 0; *position += count)
        ck_assert(is_pattern(bytes, *position, count));
}

#define write_text(fd, text) ck_assert_int_eq(write(fd, text, strlen(text)), strlen(text))
