/* Serves TRIM: takes hold of free memory, and tells the host where it lies. */
#pragma once

#include "guest/init/channel.h"

/* Takes the channel, unless it fails. */
int free_memory_start(struct channel *channel, struct error *err);
