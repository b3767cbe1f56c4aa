/* The kernel's command line: what the machine needs, then what the user gave. Set-up only. */
#pragma once

#include "base/error.h"

struct cmdline_request {
    const char *user;
    bool console, early_console;
    const char *root; /* The value for root= if the user's arguments have none; or NULL. */
    bool root_read_only;
};

/* The architecture's arguments: always, and for an early console. */
struct cmdline_platform {
    const char *always, *early_console;
};

/* Fails if the line and its terminator exceed `size`. Logs the legacy arguments it translates. */
int cmdline_build(const struct cmdline_request *request, const struct cmdline_platform *platform,
                  char *text, size_t size, struct error *err);
