/*
 * Guest RAM, and the one way from a guest address to a pointer. The layout is fixed before the
 * guest runs, so any thread may call these. The guest changes the bytes at any time: copy what
 * you decide on, and check only the copy.
 */
#pragma once

#include "base/util.h"

#include <stdatomic.h>

#define GUEST_REGIONS_MAX 2

/* A guest-physical address. */
typedef struct {
    uint64_t value;
} gpa_t;

#define GPA(address) ((gpa_t){(address)})

struct guest_region {
    gpa_t base;
    uint64_t size_bytes;
    uint64_t host_offset; /* From `host`, and in a snapshot's memory file. */
};

struct guest_memory {
    uint8_t *host; /* The regions lie back to back in one mapping. */
    uint64_t size_bytes;
    struct guest_region regions[GUEST_REGIONS_MAX];
    unsigned region_count;
    unsigned page_shift;     /* Of the host's pages. */
    _Atomic uint64_t *dirty; /* A bit for each page of `host`; NULL unless writes are tracked. */
};

/* NULL unless all of [address, address + length) lies in one region. */
void *guest_memory_at(const struct guest_memory *memory, gpa_t address, uint64_t length);

/*
 * KVM's dirty log misses the monitor's own writes. Call this for each, before the device next
 * reports itself paused. `host` came from guest_memory_at().
 */
void guest_memory_mark_dirty(const struct guest_memory *memory, const void *host, size_t length);
