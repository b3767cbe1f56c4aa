/* --forward: listens on the host or for the guest, and relays each connection over vsock. */
#pragma once

#include "client/keeper/keeper.h"

/* Opens the listeners on the host, which last as long as the keeper. */
int forwards_open(struct keeper *keeper, struct error *err);
void forwards_close(struct keeper *keeper);

/* Opens the listeners for the guest's connections, in each new directory of the monitor. */
int forwards_listen_for_guest(struct keeper *keeper, struct error *err);

/* Adds a LISTEN for each of those. Returns how many. */
size_t forwards_add_requests(const struct keeper *keeper, struct wire_buffer *requests);
