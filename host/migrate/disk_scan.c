#include "host/migrate/disk_scan.h"

#include "base/io.h"
#include "base/random.h"
#include "base/snapshot_file.h"
#include "base/sparse.h"

#include <fcntl.h>
#include <string.h>

int block_send(struct migration_stream *stream, unsigned target, uint64_t offset,
               const uint8_t *bytes, uint64_t length, struct error *err)
{
    struct migration_message data = {MESSAGE_DATA, target, offset, bytes, length};
    struct migration_message zeros = {MESSAGE_ZEROS, target, offset, &length, sizeof(length)};

    return stream_add(stream, bytes ? data : zeros, err);
}

int disk_scan_open(struct disk_scan *scan, const struct guest_disk *disk, unsigned target,
                   struct error *err)
{
    uint8_t key[UMAC_KEY_SIZE];

    if (random_bytes(key, sizeof(key), err) < 0)
        return -1;
    *scan = (struct disk_scan){disk, target,
                               calloc(disk->size_bytes / BLOCK_BYTES + 1, sizeof(*scan->sums)),
                               malloc(BLOCK_BYTES)};
    umac64_set_key(&scan->hash, key);
    return scan->sums && scan->block ? 0 : error_memory(err);
}

void disk_scan_begin(struct disk_scan *scan)
{
    scan->offset = scan->data_start = scan->data_end = 0;
    /* A read that raced with a direct write may have left old bytes in the host's cache. */
    if (scan->disk->direct)
        posix_fadvise(scan->disk->fd, 0, 0, POSIX_FADV_DONTNEED);
}

/* A block device knows nothing of holes. */
static bool is_hole(struct disk_scan *scan, uint64_t offset, uint64_t length)
{
    if (offset >= scan->data_end) {
        scan->data_end = offset;

        int found = snapshot_next_extent(scan->disk->fd, &scan->data_start, &scan->data_end);
        if (found <= 0) {
            scan->data_start = found < 0 ? 0 : UINT64_MAX;
            scan->data_end = UINT64_MAX;
        }
    }
    return offset + length <= scan->data_start;
}

static uint64_t sum_of(struct disk_scan *scan, size_t length)
{
    static const uint8_t nonce[1];
    uint64_t sum;

    if (is_all_zeros(scan->block, length))
        return 0;
    umac64_set_nonce(&scan->hash, sizeof(nonce), nonce);
    umac64_update(&scan->hash, length, scan->block);
    umac64_digest(&scan->hash, sizeof(sum), (uint8_t *)&sum);
    return sum ? sum : 1;
}

int disk_scan_step(struct disk_scan *scan, struct migration_stream *stream, struct error *err)
{
    const struct guest_disk *disk = scan->disk;

    while (scan->offset < disk->size_bytes) {
        uint64_t offset = scan->offset, length = min_u64(disk->size_bytes - offset, BLOCK_BYTES);
        uint64_t *known = &scan->sums[offset / BLOCK_BYTES];
        bool has_data = !is_hole(scan, offset, length);

        scan->offset += length;
        if (!has_data && *known == 0)
            continue;
        errno = EIO; /* If the file has shrunk. */
        if (has_data && pread_full(disk->fd, scan->block, length, offset) != (ssize_t)length)
            return error_host(err, "cannot read disk %s: %m", disk->name);

        uint64_t sum = has_data ? sum_of(scan, length) : 0;
        if (sum != *known &&
            block_send(stream, scan->target, offset, sum ? scan->block : NULL, length, err) < 0)
            return -1;
        *known = sum;
        return 1;
    }
    return 0;
}
