/*
 * The stream between `thimble migrate` and `thimble receive`; docs/migration.md has its format.
 * Each side distrusts the other. Everything here waits, so it is for jobs.
 *
 *     sender                                  receiver
 *     OFFER, MANIFEST, DEFAULTS, STATE   ->   tries that state in a monitor
 *                                        <-   ACCEPT
 *     DATA..., ZEROS..., MARK            ->                 once for each round
 *                                        <-   MARK
 *     DATA..., ZEROS..., STATE           ->   loads the guest, paused
 *                                        <-   READY
 *     GO                                 ->   resumes it
 *                                        <-   RUNNING
 *
 * The receiver may send REFUSAL in place of any answer, but only if the guest has not run there and
 * never will. It runs the guest only after GO. So the sender may resume its own guest until it has
 * sent GO, and after a REFUSAL; in any other case it cannot know.
 */
#pragma once

#include "host/common/public_error.h"
#include "protocol/wire.h"

#define MIGRATION_MAGIC  "THMBMOVE"
#define MIGRATION_FORMAT 1

#define MESSAGE_MAX_BYTES (2 * MIB)
/* What DATA and ZEROS are for. Disk N is target N + 1. */
#define TARGET_MEMORY 0

enum message_type {
    MESSAGE_OFFER = 1,    /* Fields; see offer.h. */
    MESSAGE_MANIFEST = 2, /* As a snapshot's manifest.json. */
    MESSAGE_DEFAULTS = 3, /* The fields of CONTROL_DEFAULTS. */
    MESSAGE_STATE = 4,    /* The monitor's state file. */
    MESSAGE_ACCEPT = 5,   /* `offset` has bit N set if the receiver already has disk N. */
    MESSAGE_DATA = 6,
    MESSAGE_ZEROS = 7, /* The payload is their count, as a u64. */
    MESSAGE_MARK = 8,
    MESSAGE_READY = 9,
    MESSAGE_GO = 10,
    MESSAGE_RUNNING = 11,
    MESSAGE_REFUSAL = 12, /* The payload is the reason. */
};

struct migration_message {
    enum message_type type;
    unsigned target;
    uint64_t offset;
    const void *payload; /* Of one that was received: valid until the next is. */
    size_t length;
};

/* Set the members down to `cancel_fd`, and leave the rest zero. */
struct migration_stream {
    int in_fd, out_fd; /* Non-blocking. */
    const char *peer;  /* "sender" or "receiver", for messages. */
    uint32_t idle_ms;  /* How long the peer may do nothing; 0 for ever. */
    int cancel_fd;     /* Every wait fails once this is readable; or -1. */

    bool was_refused;
    uint64_t sent_bytes;
    uint8_t *input, *output;
    size_t input_start, input_end, output_bytes;
};

#define AUTO_STREAM __attribute__((cleanup(stream_free)))
/* Leaves the descriptors open. */
void stream_free(struct migration_stream *stream);

/* Each direction opens with the magic and the format. */
int stream_send_opening(struct migration_stream *stream, struct error *err);
int stream_receive_opening(struct migration_stream *stream, struct error *err);

/* The message may wait in a buffer until stream_flush(). */
int stream_add(struct migration_stream *stream, struct migration_message message,
               struct error *err);
int stream_flush(struct migration_stream *stream, struct error *err);
/* Sends a message that has only a type, and all before it. */
int stream_tell(struct migration_stream *stream, enum message_type type, struct error *err);

/* A REFUSAL fails with its reason, and sets `was_refused`. */
int stream_receive(struct migration_stream *stream, struct migration_message *message,
                   struct error *err);
/* Likewise, and it must be of that type. `message` may be NULL. */
int stream_expect(struct migration_stream *stream, enum message_type type,
                  struct migration_message *message, struct error *err);

/* For long work that need not wait for the stream: fails as a wait would, if it is cancelled. */
int stream_check_cancel(const struct migration_stream *stream, struct error *err);

/* For a message that is not what the protocol allows here. Returns -1. */
int stream_blame(const struct migration_stream *stream, const char *what, struct error *err);
