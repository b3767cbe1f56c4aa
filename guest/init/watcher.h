/* Serves WATCH: a host that reads a detached command's output, signals it or waits for it. */
#pragma once

#include "guest/init/channel.h"

/* Takes the channel, unless it fails. */
int watcher_start(struct channel *channel, const struct frame *request, struct error *err);
