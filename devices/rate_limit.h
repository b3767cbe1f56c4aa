/* Token buckets on bytes and on operations. */
#pragma once

#include "base/util.h"

/* `size` tokens come back every `refill_ms`. If either is 0 there is no limit. */
struct bucket_config {
    uint64_t size;
    uint64_t refill_ms;
    uint64_t one_time_burst;
};

struct rate_limit_config {
    struct bucket_config bytes, operations;
};
