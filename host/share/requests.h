/* The decoder of a guest's FUSE requests. It trusts no length, name or number in them. */
#pragma once

#include "host/share/served.h"

/*
 * Serves the request that `bytes` begins with, and appends what the guest is to get to `output`,
 * which has room for SHARE_MESSAGE_BYTES after *output_bytes. Returns the request's length; 0 if it
 * has not all come; or -1 if no request can follow.
 */
ssize_t requests_serve_one(struct served *share, const uint8_t *bytes, size_t available,
                           uint8_t *output, size_t *output_bytes);
