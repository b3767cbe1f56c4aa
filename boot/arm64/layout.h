/* The arm64 address map. Every part has a page of its own at any page size. */
#pragma once

#include "base/util.h"

#define ARM64_PAGE_MAX_BYTES (64 * KIB)

#define ARM64_GIC_DISTRIBUTOR         0x08000000
#define ARM64_GIC_DISTRIBUTOR_BYTES   0x10000
#define ARM64_GIC_REDISTRIBUTORS      0x08010000
#define ARM64_GIC_REDISTRIBUTOR_BYTES 0x20000 /* For each vCPU. */
#define ARM64_CLOCK                   0x09000000
#define ARM64_EARLY_CONSOLE           0x09010000
#define ARM64_PRIMECELL_BYTES         0x1000 /* Of each of those two. */
#define ARM64_PLATFORM                0x0a000000
#define ARM64_FIRST_DEVICE            0x0a010000

/* RAM is in one piece. The guest is not told of its first page, which is the monitor's. */
#define ARM64_RAM           GIB
#define ARM64_GENERATION_ID ARM64_RAM
#define ARM64_RUN_COUNT     (ARM64_RAM + 0x100)
#define ARM64_TREE          (ARM64_RAM + ARM64_PAGE_MAX_BYTES)
#define ARM64_TREE_BYTES    0x10000
#define ARM64_KERNEL        (ARM64_RAM + 2 * MIB)

/* The affinity that KVM gives a vCPU: an interrupt between CPUs can name only 16 of a cluster. */
static inline uint32_t arm64_affinity(unsigned index)
{
    return index / 16 << 8 | index % 16;
}
