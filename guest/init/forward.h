/* Joins sockets in the guest to the host's, over vsock. */
#pragma once

#include "guest/init/channel.h"

/* Serves a CONNECT. On success it has taken the channel. */
int forward_connect(struct channel *channel, const struct frame *request, struct error *err);

/* Serves a LISTEN, but for the answer. */
int forward_listen(const struct frame *request, struct error *err);
