/* What the parts of the host share. */
#pragma once

#include "base/wrap.h"
#include "fuzz/common/oracle.h"
#include "fuzz/host/fake_host.h"

#include <string.h>

/* In place of an errno: the transfer is short. */
#define HOST_SHORT (-1)

extern bool host_active;

/* NULL for a real descriptor. */
struct host_fd *host_find(int number);
void host_notify(struct host_fd *fd);
uint32_t host_stream_events(const struct host_stream *stream);

/* Returns 0 if the call is to succeed, or one of its ways to go wrong, which is in errno too. */
int host_fate_among(enum host_call call, const int *ways, size_t count);
#define host_fate(call, ...)                                                                       \
    host_fate_among(call, (const int[]){__VA_ARGS__}, ARRAY_SIZE(((const int[]){__VA_ARGS__})))
bool host_set_up_fails(void);
/* A new descriptor's number, or -1 if set-up is to fail. */
int host_try_open(enum host_kind kind);

static inline int host_fail(int error)
{
    errno = error;
    return -1;
}

size_t host_parts_bytes(const struct iovec *parts, int count);
/* The caller's bytes, in a buffer that lasts until the next call. */
const uint8_t *host_gather(const struct iovec *parts, size_t length);
/* Writes `data`, or if that is NULL `filler`, at `offset` in the parts. */
void host_scatter(const struct iovec *parts, size_t offset, const uint8_t *data, uint8_t filler,
                  size_t length);

int host_open_tap(void);
/* These return as the system calls do. */
ssize_t host_file_read(const struct host_file *file, const struct iovec *parts, int count,
                       uint64_t offset);
ssize_t host_file_write(const struct host_file *file, const struct iovec *parts, int count,
                        uint64_t offset);
int host_file_sync(void);
int host_file_allocate(const struct host_file *file, int mode, uint64_t offset, uint64_t length);
