/* The names of this architecture's system calls, which the build takes from libseccomp. */
#pragma once

#define JAIL_CALL_NAMES      512
#define JAIL_CALL_NAME_BYTES 32

/* By number; empty where there is no such call. */
extern const char jail_call_names[JAIL_CALL_NAMES][JAIL_CALL_NAME_BYTES];
