/* The two halves of a start, so that several can be under way at once. Any thread. */
#pragma once

#include "host/lib/guest.h"

/* Starts the keeper. `config` may be NULL. */
thimble_guest *guest_begin_start(const thimble_config *config, unsigned flags, struct error *err);
/* After a failure the handle is still to be closed. */
int guest_await_start(thimble_guest *guest, struct error *err);
