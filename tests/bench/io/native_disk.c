/* Random reads of the file "disk", each offered again as soon as it is complete. */
#include "base/io.h"
#include "devices/block/disk.h"
#include "tests/bench/io/native.h"

#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <string.h>

#define DEPTH      32
#define READ_BYTES 4096

struct request {
    struct virtio_blk_outhdr header;
    uint8_t *data;
    uint8_t status;
};

static void aim(struct request *request, uint64_t size_bytes)
{
    request->header.sector = lrand48() % (size_bytes / READ_BYTES) * READ_BYTES / DISK_SECTOR_BYTES;
    request->status = VIRTIO_BLK_S_IOERR;
}

static void offer_new(uint64_t size_bytes)
{
    struct request *request = guest_alloc(sizeof(*request), 64);

    request->header.type = VIRTIO_BLK_T_IN;
    request->data = guest_alloc(READ_BYTES, READ_BYTES);
    aim(request, size_bytes);
    driver_offer_indirect(0,
                          (struct buffer[]){{&request->header, sizeof(request->header)},
                                            {request->data, READ_BYTES, true},
                                            {&request->status, 1, true}},
                          3);
}

static void check_data(int fd, const struct request *request)
{
    uint8_t expected[READ_BYTES];

    if (pread_full(fd, expected, READ_BYTES, request->header.sector * DISK_SECTOR_BYTES) < 0 ||
        memcmp(expected, request->data, READ_BYTES) != 0)
        errx(1, "a read gave the wrong data");
}

static uint64_t read_at_random(bool direct)
{
    struct block_config config = {"disk", .direct = direct, .engine = BLOCK_ENGINE_URING};
    struct error error;
    uint64_t count = 0;

    native_start(block_create(&config, false, &guest.host, &error), JAIL_BLOCK_URING, &error);
    AUTO_CLOSE int fd = open(config.path, O_RDONLY);
    uint64_t size_bytes = lseek(fd, 0, SEEK_END);
    if (fd < 0 || size_bytes < READ_BYTES)
        errx(1, "the file \"disk\" must hold at least %d bytes", READ_BYTES);

    native_begin();
    for (unsigned i = 0; i < DEPTH; i++)
        offer_new(size_bytes);
    for (unsigned in_flight = DEPTH; in_flight > 0; count++) {
        struct used used = driver_wait_used(0);
        struct request *request = (struct request *)used.data;

        if (request->status != VIRTIO_BLK_S_OK)
            errx(1, "a read failed");
        if (native_is_over()) {
            check_data(fd, request);
            in_flight--;
        } else {
            aim(request, size_bytes);
            driver_offer_again(0, used.head);
        }
    }
    return count;
}

uint64_t disk_cached(void)
{
    return read_at_random(false);
}

uint64_t disk_direct(void)
{
    return read_at_random(true);
}
