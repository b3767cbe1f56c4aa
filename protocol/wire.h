/*
 * Builds and parses the frames of protocol/protocol.h, for both of its ends. Any thread; nothing
 * here raises SIGPIPE. The CMake target is `wire`.
 */
#pragma once

#include "base/error.h"
#include "protocol/protocol.h"

/* Frames being built, back to back. It starts zeroed and grows. */
struct wire_buffer {
    uint8_t *data;
    size_t length;
    size_t capacity;
    size_t frame_start;
    bool failed; /* Memory ran out, or a frame passed FRAME_REQUEST_MAX_BYTES. It stays set. */
};

/* Starts a frame, which is complete after each of the calls that add to it. */
void wire_begin(struct wire_buffer *buffer, enum frame_type type);
void wire_add_bytes(struct wire_buffer *buffer, const void *bytes, size_t length);
/* Adds frames that are already complete. Nothing can be added to the last of them. */
void wire_add_frames(struct wire_buffer *buffer, const void *frames, size_t length);
/* A NULL value adds nothing. */
void wire_add_text(struct wire_buffer *buffer, const char *key, const char *value);
void wire_add_number(struct wire_buffer *buffer, const char *key, uint64_t value);
void wire_buffer_free(struct wire_buffer *buffer);

struct frame_header wire_header(enum frame_type type, uint32_t length);

/* A frame that was received. It points into the bytes that it was parsed from. */
struct frame {
    enum frame_type type;
    const char *payload;
    uint32_t length;
};

/*
 * Parses the frame that `bytes` begins with. Returns its whole size, which is more than
 * `available` if it has not all come (then `frame` is not set), or -1 if it is malformed, of a
 * later version or has a payload over `max_bytes`.
 */
ssize_t wire_parse(const void *bytes, size_t available, uint32_t max_bytes, struct frame *frame,
                   struct error *err);

/* The first value of `key` that follows the value `previous` (NULL: from the start), or NULL. */
const char *frame_next(const struct frame *frame, const char *key, const char *previous);
const char *frame_text(const struct frame *frame, const char *key);
/* `fallback` if the key is absent or its value is no number. */
uint64_t frame_number(const struct frame *frame, const char *key, uint64_t fallback);

/* Adds the values of `key` in `from`, cut off after `max_bytes`. Returns whether they all fitted.
 */
bool wire_add_values(struct wire_buffer *buffer, const struct frame *from, const char *key,
                     size_t max_bytes);
/* Likewise for one value, which may be NULL. */
bool wire_add_cut_text(struct wire_buffer *buffer, const char *key, const char *value,
                       size_t max_bytes);

/* Sets `err` to the message of an ERROR frame, with its control characters replaced. Returns -1. */
int frame_error(const struct frame *frame, struct error *err);

/* For a message that quotes the peer: turns what a terminal would act on into '?'. */
void wire_make_printable(struct error *err);

/* Whose doing a failure was. */
enum wire_failure {
    WIRE_LOCAL,
    WIRE_TIMED_OUT, /* The deadline passed, or the peer was idle for too long. */
    WIRE_BROKEN,    /* The connection ended. */
    WIRE_PEER,      /* The peer refused, or broke the protocol. */
    WIRE_CANCELLED,
};

/* A socket, blocking or not, for code that waits. Another thread ends a wait with shutdown(). */
struct wire_link {
    int fd;
    uint64_t deadline_ns; /* On the monotonic clock; 0 for none. */
    uint32_t idle_ms;     /* How long the peer may do nothing; 0 for ever. */
    enum wire_failure failure;
    const int *cancel_fd; /* Once that is readable, the link gives up. May be NULL. */
};

/* Notes the kind of a failure whose message has been set, by the call that gave `result`. */
static inline int wire_blame(struct wire_link *link, enum wire_failure failure, int result)
{
    link->failure = failure;
    return result;
}

#define WIRE_FRAME_BYTES (sizeof(struct frame_header) + FRAME_DATA_MAX_BYTES)

int wire_send_bytes(struct wire_link *link, const void *bytes, size_t length, struct error *err);
/* Sends all of `buffer` and empties it. */
int wire_send(struct wire_link *link, struct wire_buffer *buffer, struct error *err);
/* Receives one frame, and not a byte more, into `storage` of WIRE_FRAME_BYTES. */
int wire_receive(struct wire_link *link, void *storage, struct frame *frame, struct error *err);
