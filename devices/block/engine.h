/*
 * The host's side of disk I/O: a restricted io_uring, or plain system calls. But for set-up, this
 * is for the device's thread.
 */
#pragma once

#include "devices/block/disk.h"
#include "virtio/iov.h"

#include <liburing.h>

#define ENGINE_DEPTH 128

enum engine_action {
    ENGINE_READ,
    ENGINE_WRITE,
    ENGINE_SYNC,
    ENGINE_PUNCH_HOLE,
    ENGINE_ZERO_RANGE,
};

struct engine_job {
    enum engine_action action;
    enum disk_file file;
    uint64_t offset;
    uint64_t length;      /* Of a hole or a range. */
    struct iov_list data; /* What is left to read or write. */
    int error;            /* Once finished: 0 or an errno. */
};

struct engine {
    struct disk disk;
    bool has_ring;
    struct io_uring ring;
    unsigned in_flight;
    struct engine_job *finished; /* Without a ring, there is one job at a time. */
};

/* Set-up, once `disk` is open. */
int engine_init(struct engine *engine, enum block_engine kind, bool swappable, struct error *err);
void engine_destroy(struct engine *engine);

bool engine_has_room(const struct engine *engine);
/* The job reaches the host no later than the next engine_finished(). */
void engine_start(struct engine *engine, struct engine_job *job);
/* Returns a job that is done in whole or has failed. NULL: none yet, or with `wait` none at all. */
struct engine_job *engine_finished(struct engine *engine, bool wait);
/* Sleeps that long, or until a job is done. It needs a ring and Linux 5.11, or returns at once. */
void engine_nap(struct engine *engine, uint64_t length_ns);

/* These two need an idle engine, and return 0 or an errno. */
int engine_run(struct engine *engine, struct engine_job *job);
/* Leaves in `disk` what is to be closed: the old disk, or after a failure the new one. */
int engine_swap(struct engine *engine, struct disk *disk);
