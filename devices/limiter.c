#include "devices/limiter.h"

#include <string.h>

/* Far beyond any real wait, and small enough that no sum of times overflows. */
#define LONGEST_NS (UINT64_C(1) << 60)

static bool is_limited(const struct bucket *bucket)
{
    return bucket->config.size != 0 && bucket->config.refill_ms != 0;
}

/* How long `tokens` take to come back. */
static uint64_t worth_ns(const struct bucket *bucket, uint64_t tokens)
{
    uint64_t refill_ns = min_u64(bucket->config.refill_ms, LONGEST_NS / NS_PER_MS) * NS_PER_MS;
    unsigned __int128 time_ns =
        ((unsigned __int128)tokens * refill_ns + bucket->config.size - 1) / bucket->config.size;

    return time_ns < LONGEST_NS ? (uint64_t)time_ns : LONGEST_NS;
}

/* When the bucket next holds a token. */
static uint64_t open_at_ns(const struct bucket *bucket)
{
    if (!is_limited(bucket))
        return 0;

    uint64_t slack_ns = worth_ns(bucket, bucket->config.size - 1);
    return bucket->full_at_ns > slack_ns ? bucket->full_at_ns - slack_ns : 0;
}

static void charge(struct bucket *bucket, const struct virtio_device *device, uint64_t tokens)
{
    if (!is_limited(bucket))
        return;

    uint64_t from_burst = min_u64(tokens, bucket->burst_left);
    bucket->burst_left -= from_burst;
    uint64_t start_ns = max_u64(bucket->full_at_ns, virtio_now_ns(device));
    bucket->full_at_ns = min_u64(start_ns, 4 * LONGEST_NS) + worth_ns(bucket, tokens - from_burst);
}

static void configure(struct bucket *bucket, const struct bucket_config *config)
{
    if (memcmp(&bucket->config, config, sizeof(*config)) != 0)
        *bucket = (struct bucket){.config = *config, .burst_left = config->one_time_burst};
}

void limiter_init(struct limiter *limiter, const struct rate_limit_config *config)
{
    limiter->next = *config;
    configure(&limiter->bytes, &config->bytes);
    configure(&limiter->operations, &config->operations);
}

void limiter_post(struct limiter *limiter, struct virtio_device *device,
                  const struct rate_limit_config *config)
{
    pthread_mutex_lock(&device->lock);
    limiter->next = *config;
    pthread_mutex_unlock(&device->lock);
    virtio_post(device);
}

void limiter_update(struct limiter *limiter, struct virtio_device *device)
{
    pthread_mutex_lock(&device->lock);
    configure(&limiter->bytes, &limiter->next.bytes);
    configure(&limiter->operations, &limiter->next.operations);
    pthread_mutex_unlock(&device->lock);
}

bool limiter_admits(struct limiter *limiter, struct virtio_device *device)
{
    uint64_t open_ns = max_u64(open_at_ns(&limiter->bytes), open_at_ns(&limiter->operations));
    bool holding = open_ns != 0 && open_ns > virtio_now_ns(device);

    if (holding) {
        virtio_wake_at(device, open_ns);
        virtio_count(&device->counters.throttled, !limiter->holding);
    }
    limiter->holding = holding;
    return !holding;
}

void limiter_charge(struct limiter *limiter, const struct virtio_device *device,
                    uint64_t operations, uint64_t size_bytes)
{
    charge(&limiter->operations, device, operations);
    charge(&limiter->bytes, device, size_bytes);
}
