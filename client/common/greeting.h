/* The lines that open a connection through the monitor's vsock socket. */
#pragma once

#include "guest/wire.h"

#include <string.h>

#define GREETING_TEXT_OF(number) #number
#define GREETING_FOR(port)       "CONNECT " GREETING_TEXT_OF(port) "\n"
#define GREETING_REQUEST         GREETING_FOR(PROTOCOL_PORT)
#define GREETING_MAX_BYTES       sizeof("OK 4294967295")

/* The length of the monitor's "OK PORT\n" that `bytes` begins with; 0 if more is needed; or -1. */
static inline ssize_t greeting_parse(const void *bytes, size_t available, struct error *err)
{
    const char *end = memchr(bytes, '\n', min_u64(available, GREETING_MAX_BYTES));

    if (memcmp(bytes, "OK ", min_u64(available, 3)) != 0 ||
        (!end && available >= GREETING_MAX_BYTES))
        return error_host(err, "the monitor did not open the connection to the guest");
    return end ? end - (const char *)bytes + 1 : 0;
}
