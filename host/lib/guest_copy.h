/* Runs a copy of any kind on a guest's handle. Any thread. */
#pragma once

#include "host/copy/copy.h"
#include "host/include/thimble.h"

/*
 * The guest gives the request its user and its limit, and a relative path in the guest starts at
 * its working directory. Returns what thimble_copy_in() does.
 */
int copy_with_guest(thimble_guest *guest, copy_function *copy, bool is_inward,
                    struct copy_request request, struct thimble_error *error);
