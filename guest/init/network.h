/* The guest's interfaces, configured at once: no DHCP, no wait for duplicate detection. */
#pragma once

#include "guest/init/sockets.h"
#include "protocol/wire.h"

int network_start_loopback(struct error *err);

/* Applies the `mac`, `address` and `gateway` keys of a REFRESH to eth0. */
int network_configure(const struct frame *request, struct error *err);

/* What the guest's name stands for: the first address of eth0, or else one on loopback. */
void network_name_address(char text[INET6_ADDRSTRLEN]);

/* Each address that a server may have bound, from 127.0.0.1 at index 0; false after the last. */
bool network_own_address(unsigned index, uint16_t port, union socket_address *result);
