/* One disk request, from its chain to its job or its status. */
#include "proofs/models.h"

#include "devices/block/request.c"

/*@ GIVES_A_VERDICT */
bool limiter_admits(struct limiter *limiter, struct virtio_device *device);
/*@ assigns \nothing; */
void limiter_charge(struct limiter *limiter, const struct virtio_device *device,
                    uint64_t operations, uint64_t size_bytes);
/*@ GIVES_A_VERDICT */
bool engine_has_room(const struct engine *engine);
/*@ requires \initialized(&job->offset); GIVES_A_VERDICT */
bool bounce_needed(const struct disk *disk, const struct engine_job *job);
/*@ requires \initialized(&job->offset); assigns \nothing; */
void engine_start(struct engine *engine, struct engine_job *job);

int main(void)
{
    static struct block block;
    static struct block_memory memory;
    static struct block_request request;

    ANY(block.device.features), ANY(block.device.offered_features), ANY(block.serial);
    ANY(block.device.counters), ANY(block.unpaced_requests);
    ANY(request.type), ANY(request.size_bytes), ANY(request.answer_bytes);
    block.read_only = anything, block.written = anything;
    block.engine.disk.size_bytes = any_up_to(INT64_MAX);
    block.memory = &memory;
    /* The first request that was never used, the last, and none. */
    block.requests_touched = anything ? 0 : anything ? ENGINE_DEPTH - 1 : ENGINE_DEPTH;
    if (anything)
        SLIST_INSERT_HEAD(&block.free, &request, link);
    start_request(&block);
    return 0;
}
