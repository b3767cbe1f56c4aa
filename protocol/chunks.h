/*
 * A TCP stream over vsock, which cannot itself tell a reset from an end. Each chunk is its length,
 * as four little-endian bytes, and then its bytes. An empty chunk is the stream's end. A connection
 * that ends without one was reset. Any thread.
 *
 * The functions act as read(), write() and shutdown() do on a non-blocking socket.
 */
#pragma once

#include "base/util.h"

#include <sys/types.h>

/* With its length, a chunk of this size fills one of vsock's packets. */
#define CHUNK_DATA_BYTES (64 * KIB - sizeof(uint32_t))

/* Set `fd` and zero the rest. */
struct chunks {
    int fd;
    uint32_t in_length, out_length;
    uint8_t in_length_bytes, out_length_left; /* How much of those has come, and has yet to go. */
    uint32_t in_left, out_left;
    bool has_ended, is_finishing;
};

/* It may take a length ahead from the socket, so call it until EAGAIN before you wait. */
ssize_t chunks_read(struct chunks *chunks, void *buffer, size_t size_bytes);
/* Whatever it does not take must be offered again. */
ssize_t chunks_write(struct chunks *chunks, const void *bytes, size_t length);
int chunks_finish(struct chunks *chunks);
