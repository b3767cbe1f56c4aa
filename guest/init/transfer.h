/* Copies in and out. Each has a process of its own, since it blocks on the disk and on the host. */
#pragma once

#include "guest/init/channel.h"

/* Serves a PUT, a GET or a CHANGES. On success it has taken the channel. */
int transfer_start(struct channel *channel, const struct frame *request, struct error *err);
