/* The two ends of a stream that is measured. They look at no byte, and end the process on an error.
 */
#pragma once

#include "base/util.h"

#define PUMP_CHUNK_BYTES (64 * KIB)

/* Writes until it has sent `size_bytes` or the time has come, then half-closes. Returns the count.
 */
uint64_t pump_send(int fd, uint64_t size_bytes, uint64_t until_ns);
/* Reads until it has `size_bytes` or the stream ends. Returns the count. */
uint64_t pump_receive(int fd, uint64_t size_bytes);
