/* Opening, checking and locking a raw image or a block device. For the control thread. */
#pragma once

#include "devices/block.h"

#include <sys/types.h>

#define DISK_SECTOR_BYTES 512
/* The largest block that direct I/O may need. */
#define DISK_BLOCK_MAX_BYTES 4096

enum disk_file {
    DISK_DATA,
    /* With direct I/O, which cannot write part of a block: for the end of an odd-sized image. */
    DISK_TAIL,
    /*
     * Holds the lock. The kernel lets go of a ring's files some time after the process has ended,
     * and a lock on one of those would turn away a monitor that is started straight after.
     */
    DISK_LOCK,
    DISK_FILE_COUNT,
};

struct disk {
    int fds[DISK_FILE_COUNT]; /* -1 where not needed. */
    uint64_t size_bytes;
    uint32_t alignment; /* Of offsets, lengths and buffers; 1 without direct I/O. */
    bool is_block_device;
    dev_t device;
    ino_t inode;
};

#define DISK_CLOSED ((struct disk){.fds = {-1, -1, -1}})

/* If the file is that of `current`, which is NULL at start-up, it is not locked a second time. */
int disk_open(struct disk *disk, const struct block_config *config, const struct disk *current,
              struct error *err);

/* Any thread. */
void disk_close(struct disk *disk);

/* A last sector that is not whole counts, and is padded with zeros. */
static inline uint64_t disk_sectors(const struct disk *disk)
{
    return (disk->size_bytes + DISK_SECTOR_BYTES - 1) / DISK_SECTOR_BYTES;
}
