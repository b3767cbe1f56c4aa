/* Finds the monitor of one of this user's guests. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Fails if the guest has none that can be checked. The guest is not woken. */
pid_t named_guest_monitor(const char *name, struct error *err);
