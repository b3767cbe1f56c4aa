/* The disk, with either engine, with and without direct I/O, and swapped while it runs. */
#include "devices/block.h"
#include "fuzz/devices/fuzz_session.h"
#include "fuzz/devices/referee.h"

#include <linux/virtio_blk.h>
#include <string.h>
#include <sys/stat.h>

#define SECTOR_BYTES 512

struct head {
    struct virtio_blk_outhdr header;
    struct virtio_blk_discard_write_zeroes range;
};

static struct block_config config;

static void describe_disk(void)
{
    static const uint64_t sizes[] = {64 * KIB, 300 * KIB + 100, MIB, 5000, 0, 600 * KIB + 512};
    static const mode_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFBLK, S_IFBLK, S_IFDIR};
    static const uint32_t blocks[] = {512, 4096, 512, 4096, 8192};
    unsigned flags = input_byte();

    config.read_only = flags & 1;
    config.direct = flags & 2;
    config.ignore_flush = flags & 4;
    config.raw = flags & 8;
    host.disk = (struct host_disk){
        .read_only = config.read_only,
        .marked_raw = flags & 16,
        .tells_alignment = flags & 32,
        .inode = flags & 64 ? 7 : 5,
    };
    host.disk.size_bytes = sizes[input_choice(ARRAY_SIZE(sizes))];
    host.disk.block_bytes = blocks[input_choice(ARRAY_SIZE(blocks))];
    host.disk.type = types[input_choice(ARRAY_SIZE(types))];
}

static struct virtio_device *create(struct error *err)
{
    uint8_t qcow2[56] = {'Q', 'F', 'I', 0xfb, [7] = 3, [23] = 9, [54] = 2};
    unsigned flags = input_byte();

    config = (struct block_config){HOST_DISK_PATH, "serial", .engine = input_choice(3)};
    describe_disk();
    config.limit = input_rate_limit();
    host.ring_stalls = flags & 1;
    host.disk_cannot_allocate = flags & 8;
    host.disk_start = qcow2;
    host.disk_start_bytes = flags & 4 ? sizeof(qcow2) : 0;
    input_bend(qcow2, sizeof(qcow2));

    struct virtio_device *device = block_create(&config, !(flags & 2), &guest.host, err);
    host.disk_start_bytes = 0;
    return device;
}

/* Counted from the disk's start, or back from its end. */
static uint64_t input_sector(uint64_t sectors)
{
    uint64_t end = align_up(host.disk.size_bytes, SECTOR_BYTES) / SECTOR_BYTES;

    return input_choice(2) ? end - sectors - input_number() : input_number();
}

static void request(void)
{
    static const uint32_t types[] = {VIRTIO_BLK_T_IN,      VIRTIO_BLK_T_OUT,
                                     VIRTIO_BLK_T_FLUSH,   VIRTIO_BLK_T_WRITE_ZEROES,
                                     VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_GET_ID};
    struct head head = {.header.type = types[input_choice(ARRAY_SIZE(types))]};
    struct offered_chain offer = {0, &head,          sizeof(head.header), sizeof(head.header),
                                  1, .tail_bytes = 1};

    head.range.num_sectors = input_number() + 1;
    head.header.sector = head.range.sector = input_sector(head.range.num_sectors);
    head.range.flags = input_choice(8) / 3;
    offer.alignment = input_choice(2) ? 0 : 4096;
    size_t length = head.range.num_sectors % 2049 * SECTOR_BYTES;
    input_bend(&head, sizeof(head));

    uint32_t type = head.header.type;
    if (type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID)
        offer.writable_bytes += length;
    else if (type == VIRTIO_BLK_T_OUT)
        offer.readable_bytes += length;
    else if (type != VIRTIO_BLK_T_FLUSH)
        offer.head_bytes = offer.readable_bytes = sizeof(head);
    unsigned oddity = input_choice(16);
    if (oddity == 14)
        offer.readable_bytes = input_byte();
    if (oddity == 15)
        offer.writable_bytes = input_byte();

    uint8_t *data = session_offer(offer);
    uint64_t end = oddity == 13 ? HOST_DISK_MAX_BYTES : host.disk.size_bytes;
    uint64_t offset = head.header.sector * SECTOR_BYTES;
    if (data && type == VIRTIO_BLK_T_OUT && offset < end && offer.readable_bytes > offer.head_bytes)
        memcpy(data + offer.head_bytes, host_disk_pattern(offset),
               min_u64(offer.readable_bytes - offer.head_bytes, end - offset));
}

static void swap(void)
{
    struct host_disk disk = host.disk;
    struct error err;

    describe_disk();
    if (block_swap(guest.device, &config, &err) < 0)
        host.disk = disk;
    require(block_swap_error(guest.device) >= 0, "a swap's error is not an errno");
}

static void act(void)
{
    struct rate_limit_config limit;

    switch (input_choice(6)) {
    case 0:
    case 1:
        referee_watch(true);
        host_ring_finish(input_byte());
        referee_watch(false);
        break;
    case 2:
        host.ring_stalls = !host.ring_stalls;
        break;
    case 3:
        swap();
        break;
    case 4:
        host.disk_cut_bytes = input_number();
        break;
    default:
        limit = input_rate_limit();
        block_set_limit(guest.device, &limit);
        break;
    }
}

/* A read that succeeds holds the disk's bytes, and past an odd end only zeros. */
static void used(const struct offered_chain *offer, uint32_t length)
{
    struct virtio_blk_outhdr header;
    const uint8_t *data = offer->data + offer->readable_bytes;
    size_t size_bytes = offer->writable_bytes - 1;

    require(length <= offer->writable_bytes && data[size_bytes] <= VIRTIO_BLK_S_UNSUPP,
            "a request has no status");
    if (offer->readable_bytes < sizeof(header) || data[size_bytes] != VIRTIO_BLK_S_OK)
        return;
    memcpy(&header, offer->data, sizeof(header));
    if (header.type != VIRTIO_BLK_T_IN || size_bytes == 0)
        return;
    require(header.sector < HOST_DISK_MAX_BYTES / SECTOR_BYTES, "a read lies outside the disk");
    for (size_t least = size_bytes - SECTOR_BYTES; size_bytes > least && !data[size_bytes - 1];)
        size_bytes--;
    require(memcmp(data, host_disk_pattern(header.sector * SECTOR_BYTES), size_bytes) == 0,
            "a read gave bytes that are not the disk's");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    session_run(&(struct target){create, request, act, used}, data, size_bytes);
    return 0;
}
