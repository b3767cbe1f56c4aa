/*
 * The host's side of one EXEC, as a state machine that never waits. All that it reads is hostile,
 * and its memory is bounded whatever comes. One thread at a time.
 */
#pragma once

#include "host/common/greeting.h"
#include "host/common/public_error.h"
#include "protocol/wire.h"

#define EXIT_TIMED_OUT 124
/* What is kept of the name of a program. */
#define PROGRAM_NAME_BYTES 128

struct exchange {
    int fd;
    struct greeting greeting;
    bool detached;              /* OK is the last frame. */
    bool watches;               /* The request is a WATCH, not an EXEC. */
    uint64_t id, dropped_bytes; /* Of a detached command. */
    bool started, exited;
    bool broken; /* A failure came from the connection's end, not from what was sent on it. */
    struct thimble_status status;
    bool out_of_memory;
    /* Processes outside the command that the guest killed for lack of memory before it started. */
    char earlier_victims[PROTOCOL_VICTIMS_MAX][PROGRAM_NAME_BYTES];
    unsigned earlier_victim_count;

    struct wire_buffer outgoing;
    size_t sent;   /* Of `outgoing`. */
    size_t credit; /* How much more input the guest takes. */
    bool stdin_open;
    bool writer_waits;

    const char *output; /* What is left of the last STDOUT or STDERR. It lies in `incoming`. */
    size_t output_length;
    enum thimble_event output_event;
    size_t parsed, received;
    char incoming[WIRE_FRAME_BYTES]; /* Last, so that a short exchange touches few pages. */
};

/* The caller then puts the request in `outgoing`, and sets the flags that differ from false. */
void exchange_init(struct exchange *exchange, int fd);

/* Sends as much of `outgoing` as the socket takes. Returns whether some is left. */
bool exchange_flush(struct exchange *exchange);

/* Returns how much of the input was taken. */
size_t exchange_write(struct exchange *exchange, const void *data, size_t length);

/*
 * Returns the next event, or -1. THIMBLE_EVENT_NONE means that nothing more will happen until the
 * socket is ready. Output is copied to `buffer`.
 */
int exchange_step(struct exchange *exchange, void *buffer, size_t size, size_t *length,
                  struct error *err);

/* Ends it from the host's side. */
void exchange_finish(struct exchange *exchange, int code, int signal_number, const char *message);

/* Sets `err` from an ERROR. `purpose` is what the request was to do, in case init is too old. */
int exchange_take_error(const struct frame *frame, const char *purpose, struct error *err);
