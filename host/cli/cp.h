/* What `thimble cp` shares with thimble-tar, the program that it becomes for a tar stream. */
#pragma once

#include "host/cli/commands.h"

/* Takes a copy's result, and returns the exit status. */
static inline int report_copy(int skipped, const struct thimble_error *error)
{
    if (skipped > 0)
        complain("left out %d of the files, as devices, sockets or pipes", skipped);
    return skipped < 0 ? report(error) : 0;
}
