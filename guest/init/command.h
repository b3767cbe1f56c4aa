/* A running command: its input, output, signals and exit, as frames. */
#pragma once

#include "guest/init/channel.h"

/* Serves an EXEC. On success it has taken the channel. */
int command_start(struct channel *channel, const struct frame *request, struct error *err);
