/*
 * Gives the unpacker a pulled image as a stream. Its jail for a stream lets it open nothing, and is
 * tighter than the one for a folder.
 */
#pragma once

#include "host/image/tool/store.h"

struct feeder {
    pid_t pid;
    int fd;
};

#define FEEDER_NONE ((struct feeder){.fd = -1})
#define AUTO_FEEDER __attribute__((cleanup(feeder_close)))

/*
 * Starts a child that writes to `fd` a tar file of the layout in the store's `work`, with the blobs
 * of the manifest `id`. If the child fails, the stream is cut short.
 */
int feeder_open(struct feeder *feeder, const struct image_store *store, const char *id,
                struct error *err);
void feeder_close(struct feeder *feeder);
