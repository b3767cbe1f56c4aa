/* Lets the calling thread's waits end early; see thimble_set_cancel_fd(). */
#pragma once

#include "base/error.h"

/* NULL if the thread has none. */
const int *cancel_fd(void);
/* Returns 0 once `fd` is readable or the deadline has passed, unless the call is cancelled. */
int cancel_await(int fd, uint64_t deadline_ns, struct error *err);
int cancel_error(struct error *err);
