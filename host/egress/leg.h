/*
 * One side of a connection: the guest's, in chunks, or the server's; either may have TLS on top.
 * The functions act as read(), write() and shutdown() do on a non-blocking socket. A failure of TLS
 * is EPROTO, and leaves its reason in `failure`.
 */
#pragma once

#include "host/common/reactor.h"
#include "protocol/chunks.h"

#include <openssl/ssl.h>

struct leg {
    struct fd_watch watch;
    bool is_guest;
    struct chunks chunks;
    SSL *tls;
    int first_byte; /* Read before TLS began, for that to read again; or -1. */
    bool is_at_end; /* Below TLS. */
    bool was_cut;   /* Its TLS ended with no close_notify. */
    const char *failure;
};

/* Takes over `tls`, which may be NULL after a failure. */
bool leg_start_tls(struct leg *leg, SSL *tls);

ssize_t leg_read(struct leg *leg, void *buffer, size_t size_bytes);
ssize_t leg_write(struct leg *leg, const void *bytes, size_t length);
/* With `is_cut`, TLS ends as that of the other leg did. */
int leg_finish(struct leg *leg, bool is_cut);

void leg_close(struct leg *leg, struct reactor *reactor, bool is_reset);
