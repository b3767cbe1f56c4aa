/* The guest's interfaces, configured at once: no DHCP, no wait for duplicate detection. */
#pragma once

#include "guest/wire.h"

int network_start_loopback(struct error *err);

/* Applies the `mac`, `address` and `gateway` keys of a REFRESH to eth0. */
int network_configure(const struct frame *request, struct error *err);
