/* The jail around one thread: its own descriptors, then its filter. Called by that thread. */
#pragma once

#include "base/error.h"
#include "jail/jail_spec.h"

/* Takes a private descriptor table that holds only `fds`, which it sorts. */
int jail_keep_only_fds(int *fds, size_t count, struct error *err);

/* With `optional`, the filter has the rules that are marked JAIL_OPTIONAL. */
int jail_install_filter(const struct jail *jail, unsigned role, bool optional, struct error *err);

/* "socket", or "an unknown system call". Safe in a signal handler. */
const char *jail_call_name(int number);
