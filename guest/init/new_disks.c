#include "guest/init/new_disks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <time.h>

#define SECTOR_BYTES 512
/* The driver takes a new size in a work queue, and announces that to nobody. */
#define LOOK_AGAIN_NS 100000

static bool is_named(const struct frame *request, const char *key, const char *device)
{
    const char *value = frame_text(request, key);

    return value && strcmp(value, device) == 0;
}

/* The host gives up on a guest that waits here for long. */
static int await_size(int fd, uint64_t wanted_bytes)
{
    for (uint64_t size_bytes = 0;; nanosleep(&(struct timespec){0, LOOK_AGAIN_NS}, NULL)) {
        if (ioctl(fd, (int)BLKGETSIZE64, &size_bytes) < 0)
            return -1;
        if (size_bytes == align_up(wanted_bytes, SECTOR_BYTES))
            return 0;
    }
}

int new_disks_await(const struct frame *request, struct error *err)
{
    char device[] = "/dev/vda";

    for (const char *size = NULL; (size = frame_next(request, "disk_bytes", size));) {
        AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);

        if (fd < 0 || await_size(fd, strtoull(size, NULL, 10)) < 0)
            return error_host(err, "cannot learn the size of %s: %m", device);
        /* As at a boot, a table that cannot be read only means that there are no partitions. */
        if (!is_named(request, "root", device) && !is_named(request, "scratch", device))
            ioctl(fd, BLKRRPART);
        device[strlen(device) - 1]++;
    }
    return 0;
}
