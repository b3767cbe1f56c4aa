/* Reaches a guest that sleeps with no keeper, as after a restart of the host. Any thread. */
#pragma once

#include "host/lib/guest.h"

#include <jansson.h>

/* As registry_connect(), but such a guest is first given a new keeper. It stays asleep. */
int revival_connect(int registry_fd, const char *name, struct error *err);

/* Its entry in `thimble ls`, or NULL if it is no such guest. */
json_t *revival_describe(int registry_fd, const char *name);

/* Before a request that may wake it: gives the new keeper this process's values of its secrets. */
int revival_supply_secrets(const thimble_guest *guest, struct error *err);
