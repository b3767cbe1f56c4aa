/* Runs a copy of any kind on a guest's handle. Any thread. */
#pragma once

#include "host/copy/copy.h"
#include "host/lib/guest.h"

/*
 * The guest gives the request its user and its limit, and a relative path in the guest starts at
 * its working directory. Returns what thimble_copy_in() does.
 */
int copy_with_guest(thimble_guest *guest, copy_function *copy, bool is_inward,
                    struct copy_request request, struct thimble_error *error);

/* These two serve every blocking exchange on an attachment. */

int attachment_read_greeting(const struct attachment *attachment, struct wire_link *link,
                             struct error *err);
/* Gives `err` its public code. Returns -1. */
int attachment_explain(const thimble_guest *guest, const struct attachment *attachment,
                       enum wire_failure failure, struct error *err);
