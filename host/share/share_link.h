/* The connection on which a guest uses one share. It never waits for the guest. */
#pragma once

#include "host/common/reactor.h"
#include "host/share/served.h"

#define SHARE_BUFFER_BYTES (2 * SHARE_MESSAGE_BYTES)

struct share_link {
    struct reactor *reactor;
    struct served *share;
    struct fd_watch listener, connection;
    bool is_congested; /* No request is read until the guest has taken its answers. */
    size_t input_start, input_end, output_start, output_end;
    uint8_t input[SHARE_BUFFER_BYTES], output[SHARE_BUFFER_BYTES];
};

void share_link_init(struct share_link *link, struct reactor *reactor, struct served *share);
/* Takes over `fd`, in place of an earlier listener. Each connection ends the one before it. */
void share_link_listen(struct share_link *link, int fd);
