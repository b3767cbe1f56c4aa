/* A command's environment variables. */
#pragma once

#include "protocol/wire.h"

#include <limits.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct environment {
    char **variables; /* Ends with NULL. They point into this structure and into the request. */
    char *home;
    char host_name[sizeof("HOSTNAME=") + HOST_NAME_MAX];
};

/*
 * The defaults, and then the `env` keys of an EXEC; of one name the last wins. Call
 * environment_free() also after a failure, which sets errno.
 */
int environment_make(struct environment *environment, const struct frame *request, const char *home,
                     bool has_terminal);
void environment_free(struct environment *environment);
