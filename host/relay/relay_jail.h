/* The jail of thimble-relay, which holds only sockets that are connected already. */
#pragma once

#include "jail/jail_spec.h"

extern const struct jail relay_jail;
