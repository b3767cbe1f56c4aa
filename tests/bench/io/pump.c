#include "tests/bench/io/pump.h"

#include "base/util.h"

#include <err.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

uint64_t pump_send(int fd, uint64_t size_bytes, uint64_t until_ns)
{
    static _Alignas(4096) uint8_t chunk[PUMP_CHUNK_BYTES];
    uint64_t sent_bytes = 0;

    /* Or every page would be the same page of zeros. */
    memset(chunk, 1, sizeof(chunk));
    for (; sent_bytes < size_bytes && monotonic_ns() < until_ns; sent_bytes += sizeof(chunk)) {
        if (syscall(SYS_write, fd, chunk, sizeof(chunk)) != sizeof(chunk))
            err(1, "write");
    }
    shutdown(fd, SHUT_WR);
    return sent_bytes;
}

uint64_t pump_receive(int fd, uint64_t size_bytes)
{
    static _Alignas(4096) uint8_t chunk[PUMP_CHUNK_BYTES];
    uint64_t received_bytes = 0;

    for (ssize_t count = 1; count > 0 && received_bytes < size_bytes; received_bytes += count) {
        count = syscall(SYS_read, fd, chunk, sizeof(chunk));
        if (count < 0)
            err(1, "read");
    }
    return received_bytes;
}
