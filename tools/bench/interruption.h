/* SIGINT, SIGTERM and SIGHUP make waits fail, so that all is tidied. Any thread. */
#pragma once

#include "base/error.h"

/* Call once, before any thread, and before the rest. */
int interruption_catch(struct error *err);

/* The signal that came, or 0. */
int interruption_signal(void);

/* Is readable once one has come. */
int interruption_fd(void);

int sleep_or_fail(uint64_t time_ns, struct error *err);
