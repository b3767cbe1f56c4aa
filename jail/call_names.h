/* What compile_filters.c makes of the rules when the monitor is built. */
#pragma once

#include "jail/jail_spec.h"

#include <linux/filter.h>

#define JAIL_CALL_NAMES      512
#define JAIL_CALL_NAME_BYTES 32

/* By role, without and with an API socket. A call that is not allowed raises SIGSYS. */
extern const struct sock_fprog jail_filters[JAIL_ROLES][2];

/* By number; empty where there is no such call. */
extern const char jail_call_names[JAIL_CALL_NAMES][JAIL_CALL_NAME_BYTES];
