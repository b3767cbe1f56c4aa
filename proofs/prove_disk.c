/* A request that passes its check lies inside the image, whatever its sector and length. */
#include "proofs/util_contracts.h"

#include "devices/block/request.c"

/*@ requires \valid_read(disk) && disk->size_bytes <= INT64_MAX;
    assigns \nothing;
    ensures \result == (disk->size_bytes + 511) / 512; */
static inline uint64_t disk_sectors(const struct disk *disk);

/*@ requires \valid_read(disk) && disk->size_bytes <= INT64_MAX;
    requires \valid(job) && \separated(job, disk);
    assigns job->offset, job->length;
    ensures \result != 0 ==> job->offset + job->length <= disk->size_bytes;
    ensures \result != 0 && length > 0 ==> job->offset == sector * 512;
    ensures \result != 0 ==> 0 <= length - job->length < 512; */
static bool place_on_disk(const struct disk *disk, uint64_t sector, uint64_t length,
                          struct engine_job *job);
