/* The helpers of base/util.h that checks are made of. */
#pragma once

#include "base/util.h"

/*@ assigns \nothing;
    ensures \result == \min(a, b); */
static inline uint64_t min_u64(uint64_t a, uint64_t b);

/*@ assigns \nothing;
    ensures \result != 0 <==> offset + length <= size; */
static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size);
