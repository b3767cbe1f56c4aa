/* Random bytes from the host's kernel. Set-up only: no filter allows the call. */
#pragma once

#include "base/error.h"

#include <sys/random.h>

/* At most 256 bytes, which the kernel never gives short. */
static inline int random_bytes(void *bytes, size_t length, struct error *err)
{
    if (TEMP_FAILURE_RETRY(getrandom(bytes, length, 0)) != (ssize_t)length)
        return error_host(err, "cannot get random bytes from the host: %m");
    return 0;
}
