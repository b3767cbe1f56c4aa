/*
 * The slow path: transfers that direct I/O cannot take as they are, and zeros for a host that has
 * no quicker way to write them. For the device's thread.
 */
#pragma once

#include "devices/block/engine.h"

#define BOUNCE_BYTES (256 * KIB)

bool bounce_needed(const struct disk *disk, const struct engine_job *job);

/*
 * Does the whole job through `buffer`, and returns 0 or an errno. The engine must be idle, since
 * a block that is written in part is read first.
 */
int bounce_run(struct engine *engine, uint8_t *buffer, const struct engine_job *job);
