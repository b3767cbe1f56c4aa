#include "tests/unit/devices/disk_driver.h"

#include "base/io.h"

#include <fcntl.h>

static uint8_t content[DISK_BYTES + 1];

void make_image(const char *path, size_t size_bytes)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    ck_assert_int_eq(write_full(fd, pattern_fill(content, 0, size_bytes), size_bytes), 0);
}

const uint8_t *image_bytes(const char *path, size_t expected_size_bytes)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);

    ck_assert_int_eq(read_full(fd, content, sizeof(content)), expected_size_bytes);
    return content;
}

static struct virtio_device *create(struct block_config *config, struct error *err)
{
    if (!config->path[0])
        memcpy(config->path, "disk", sizeof("disk"));
    return block_create(config, true, &guest.host, err);
}

void disk_attach(struct block_config config)
{
    struct error err;

    guest_detach();
    guest_attach(create(&config, &err), &err);
}

void disk_start(struct block_config config)
{
    disk_attach(config);
    driver_start(0, VIRTQ_SIZE_MAX);
}

const char *disk_refusal(struct block_config config)
{
    static struct error err;

    ck_assert_ptr_null(create(&config, &err));
    return err.message;
}

uint8_t *disk_submit(uint32_t type, uint64_t sector, void *data, uint32_t length)
{
    struct virtio_blk_outhdr header = {.type = type, .sector = sector};
    struct buffer chain[] = {
        {guest_copy(&header, sizeof(header)), sizeof(header)},
        {data ? data : guest.memory.host, length,
         type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID},
        {guest_copy("\xff", 1), 1, true},
    };

    driver_offer_indirect(0, chain, ARRAY_SIZE(chain));
    return chain[2].data;
}

int disk_request(uint32_t type, uint64_t sector, void *data, uint32_t length)
{
    const uint8_t *status = disk_submit(type, sector, data, length);
    struct used used = driver_wait_used(0);

    if (type == VIRTIO_BLK_T_IN && length > 0)
        ck_assert_uint_eq(used.length, *status == 0 ? length + 1 : 0);
    else if (type != VIRTIO_BLK_T_GET_ID)
        ck_assert_uint_eq(used.length, 1);
    return *status;
}

int disk_range(uint32_t type, uint64_t sector, uint32_t sectors, uint32_t flags)
{
    struct virtio_blk_discard_write_zeroes range = {sector, sectors, flags};

    return disk_request(type, 0, guest_copy(&range, sizeof(range)), sizeof(range));
}
