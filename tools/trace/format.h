/* The records of a trace, and their encoding; docs/tracing.md describes both. Any thread. */
#pragma once

#include "base/util.h"

#define TRACE_MAGIC        "THMBLTRC"
#define TRACE_MAGIC_BYTES  8
#define TRACE_FORMAT       1
#define TRACE_HEADER_BYTES (TRACE_MAGIC_BYTES + 4)
#define TRACE_CRC_BYTES    4
#define TRACE_DEVICES_MAX  64

#define RECORD_VALUES_MAX 5
/* A type, a device, the values and a length. */
#define RECORD_HEAD_MAX_BYTES (2 + 10 * (RECORD_VALUES_MAX + 1))

/* The numbers are in the file: add at the end. */
enum record_type {
    RECORD_END,
    /* What sets device code going. */
    RECORD_DEVICE,
    RECORD_LOAD,
    RECORD_READ,
    RECORD_WRITE,
    RECORD_RESUME,
    RECORD_TURN,
    RECORD_REQUEST,
    RECORD_RESIZE,
    RECORD_LIMIT,
    RECORD_SWAP,
    /* Its dealings with the guest. */
    RECORD_WAIT,
    RECORD_FETCH,
    RECORD_STORE,
    RECORD_CHAIN,
    RECORD_UNPOP,
    RECORD_INTERRUPT,
    RECORD_FAULT,
    /* Its dealings with the host. */
    RECORD_SENT,
    RECORD_PASSED,
    RECORD_RECEIVED,
    RECORD_CLOCK,
    RECORD_WATCH,
    RECORD_POLL,
    RECORD_EVENT,
    RECORD_OPEN,
    RECORD_CLOSE,
    RECORD_CONTROL,
    RECORD_ACCEPT,
    RECORD_CONNECT,
    RECORD_SHUTDOWN,
    RECORD_READV,
    RECORD_WRITEV,
    RECORD_PREADV,
    RECORD_PWRITEV,
    RECORD_SYNC,
    RECORD_FALLOCATE,
    RECORD_DISK,
    RECORD_ENGINE,
    RECORD_SUBMIT,
    RECORD_REAP,
    RECORD_COMPLETION,
    RECORD_ADDRESSES,
    RECORD_TYPES
};

enum trace_device_kind {
    TRACE_BLOCK,
    TRACE_NET,
    TRACE_VSOCK,
    TRACE_CONSOLE,
    TRACE_DEVICE_KINDS
};

enum trace_ending {
    TRACE_EXITED,
    TRACE_FULL,
    TRACE_CUT, /* Somebody saved a part of it. */
    TRACE_ENDINGS
};

/* Where a fetch or a store lies: PLACE_BUFFER, or a part of a ring plus RING_PLACES * its queue. */
enum trace_place {
    PLACE_BUFFER,
    PLACE_DESCRIPTORS,
    PLACE_AVAILABLE,
    PLACE_USED,
};

#define RING_PLACES PLACE_USED

/* In place of a guest address: the device's own memory. */
#define TRACE_OWN_MEMORY (-1)

enum record_bytes {
    BYTES_NONE,
    BYTES_INPUT,  /* Given to the device. */
    BYTES_OUTPUT, /* Made by it. */
};

struct record_kind {
    const char *name;
    unsigned outputs; /* This many of the first values come from the device, the rest go to it. */
    enum record_bytes bytes;
    const char *values[RECORD_VALUES_MAX];
};

extern const struct record_kind record_kinds[RECORD_TYPES];

struct record {
    enum record_type type;
    int64_t values[RECORD_VALUES_MAX];
    void *bytes;
    size_t length;
    uint8_t device;
};

unsigned record_value_count(enum record_type type);

/* Encodes all but the bytes themselves, which follow. Returns the size. */
size_t record_encode(const struct record *record, uint8_t head[RECORD_HEAD_MAX_BYTES]);

enum record_flaw {
    RECORD_SOUND,
    RECORD_CUT_SHORT,
    RECORD_MALFORMED,
};

/* Decodes the untrusted record at *position, and moves past it. Its bytes stay where they are. */
enum record_flaw record_decode(struct record *record, const uint8_t *data, size_t size_bytes,
                               size_t *position);
