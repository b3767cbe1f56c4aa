/* What a device's constructor learns from the host in ways that are not worth following singly. */
#include "base/log.h"
#include "devices/block/disk.h"
#include "devices/net/filter.h"
#include "tools/trace/tape.h"

#include <assert.h>
#include <ifaddrs.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>

#define HOST_ADDRESSES_MAX 65536

WRAP(void *, virtio_device_create, size_t size_bytes, const struct virtio_ops *ops,
     enum virtio_role role, const struct virtio_host *host, struct error *err)
{
    struct tape *own = tape;

    tape = NULL;
    own->device = __real_virtio_device_create(size_bytes, ops, role, host, err);
    tape = own;
    if (tape->device)
        tape->fds[tape_name(tape->device->wake_fd)].watched = true;
    return tape->device;
}

PRINTF_LIKE(2) void __wrap_log_line(enum log_level level, const char *format, ...);

/* A warning is for the user, and no part of what the device does. */
WRAP(void, log_line, enum log_level level, const char *format, ...)
{
    char text[2 * ERROR_MESSAGE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    (void)IF_LIVE((__real_log_line(level, "%s", text), 0));
}

/* The player's files are eventfds: a swap sends them over a socket pair, so they must be real. */
static void imagine_disk(struct disk *disk, const int64_t facts[])
{
    if (facts[1] < 0 || facts[2] < 1 || facts[2] > DISK_BLOCK_MAX_BYTES ||
        (facts[2] & (facts[2] - 1)) != 0)
        tape_refuse("no disk has that size and alignment");
    disk->size_bytes = facts[1];
    disk->alignment = facts[2];
    disk->is_block_device = facts[3];
    for (unsigned i = 0; i < DISK_FILE_COUNT; i++)
        disk->fds[i] = facts[0] & BIT(i) ? eventfd(0, EFD_CLOEXEC) : -1;
}

WRAP(int, disk_open, struct disk *disk, const struct block_config *config,
     const struct disk *current, struct error *err)
{
    *disk = DISK_CLOSED;
    (void)IF_LIVE(__real_disk_open(disk, config, current, err));

    struct record record = {RECORD_DISK,
                            {0, (int64_t)disk->size_bytes, disk->alignment, disk->is_block_device}};
    for (unsigned i = 0; i < DISK_FILE_COUNT; i++)
        record.values[0] |= (disk->fds[i] >= 0) << i;
    tape_exchange(&record);
    if (!(record.values[0] & BIT(DISK_DATA)))
        return -1;
    if (!tape_is_live)
        imagine_disk(disk, record.values);
    return 0;
}

WRAP(void, disk_close, struct disk *disk)
{
    struct tape *own = tape;

    tape = NULL;
    __real_disk_close(disk);
    tape = own;
}

WRAP(int, getifaddrs, struct ifaddrs **list)
{
    *list = NULL;
    return (int)IF_LIVE(__real_getifaddrs(list));
}

WRAP(int, filter_init, struct filter *filter, const struct egress_config *config,
     const uint8_t mac[NET_MAC_BYTES], struct error *err)
{
    if (__real_filter_init(filter, config, mac, err) < 0)
        return -1;

    size_t count = tape_count(RECORD_ADDRESSES, filter->host.count, HOST_ADDRESSES_MAX);
    size_t size_bytes = count * sizeof(*filter->host.items);
    if (!tape_is_live && count > 0) {
        free(filter->host.items);
        filter->host.items = malloc(size_bytes);
        filter->host.count = count;
        assert(filter->host.items);
    }
    tape_receive(&(struct iovec){filter->host.items, size_bytes}, 1, size_bytes);
    return 0;
}
