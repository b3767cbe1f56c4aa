/* The disk, on a file in memory. The image never grows, and a read-only one never changes. */
#include "devices/block/internal.h"
#include "fuzz/devices/session.h"

#include <assert.h>
#include <linux/virtio_blk.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define IMAGE_BYTES (300 * KIB + 100)

static int image_fd;
static struct block_config config;

static void attach(uint8_t variant)
{
    struct error err;

    config = (struct block_config){
        .serial = "serial",
        .read_only = variant & 1,
        .ignore_flush = variant & 2,
        .raw = true,
        .engine = (variant & 12) == 12 ? BLOCK_ENGINE_AUTO : BLOCK_ENGINE_SYNC,
    };
    snprintf(config.path, sizeof(config.path), "/proc/self/fd/%d", image_fd);
    guest_attach(block_create(&config, true, &guest.host, &err), &err);

    /* Memory has no blocks, so this only plays at direct I/O. */
    struct disk *disk = &block_of(guest.device)->engine.disk;
    if ((variant & 16) && config.engine == BLOCK_ENGINE_SYNC) {
        disk->alignment = DISK_BLOCK_MAX_BYTES;
        disk->fds[DISK_TAIL] = dup(disk->fds[DISK_DATA]);
    }
}

static void request(void)
{
    struct {
        struct virtio_blk_outhdr header;
        struct virtio_blk_discard_write_zeroes range;
    } head = {.header.type = input_choice(14)};
    uint32_t type = head.header.type;
    size_t readable = sizeof(head.header), writable = 1;
    uint64_t length = input_number();

    head.header.sector = head.range.sector = input_number();
    head.range.num_sectors = length;
    head.range.flags = input_choice(3);
    length = length % 1024 * DISK_SECTOR_BYTES;
    if (type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID)
        writable += length;
    else
        readable += type == VIRTIO_BLK_T_OUT ? length : sizeof(head.range);
    if (input_choice(8) == 7) {
        readable = input_byte();
        writable = input_byte();
    }
    session_offer(0, &head, sizeof(head), readable, writable);
}

static void host(void)
{
    struct error err;
    struct rate_limit_config limit = {0};

    switch (input_choice(3)) {
    case 0:
        block_swap(guest.device, &config, &err);
        break;
    case 1:
        assert(ftruncate(image_fd, (off_t)(input_number() % IMAGE_BYTES)) == 0);
        break;
    default:
        input_bend(&limit, sizeof(limit));
        input_bend(&limit, sizeof(limit));
        block_set_limit(guest.device, &limit);
        break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static const struct target target = {attach, request, host};
    struct stat info;

    image_fd = memfd_create("image", 0);
    assert(ftruncate(image_fd, IMAGE_BYTES) == 0);
    session_run(&target, data, size_bytes);
    assert(fstat(image_fd, &info) == 0 && (uint64_t)info.st_size <= IMAGE_BYTES);
    assert(!config.read_only || info.st_blocks == 0);
    close(image_fd);
    return 0;
}
