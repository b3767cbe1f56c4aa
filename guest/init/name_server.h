/* Answers the guest's DNS queries. Each name that the host permits gets a made-up address. */
#pragma once

#include "guest/init/sockets.h"

/* Takes over the socket of intercept.h. */
int name_server_start(int query_fd);

/* The name that has this address, or NULL. */
const char *name_server_name_of(struct in_addr address);
