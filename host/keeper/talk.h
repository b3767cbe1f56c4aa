/* Sends a request on a socket and gathers the answer, without waiting. The peer may be hostile. */
#pragma once

#include "host/common/greeting.h"
#include "host/common/reactor.h"
#include "host/keeper/life.h"

#define TALK_ANSWER_BYTES 4096

struct talk;

struct talk_rules {
    const char *peer; /* For messages. */
    /* Looks at `received`, and may consume from it. Returns 1 once the answer is whole, 0, or -1.
     */
    int (*judge)(struct talk *talk, struct error *err);
    /* `err` is NULL for a success. The socket is closed afterwards, unless this takes it. */
    void (*ended)(struct talk *talk, int *fd, const struct error *err);
};

struct talk {
    struct reactor *reactor;
    const struct talk_rules *rules;
    struct fd_watch socket;
    struct timer last_words;
    bool is_active;
    struct greeting greeting;
    struct wire_buffer outgoing;
    size_t sent_bytes, length;
    char received[sizeof(struct frame_header) + TALK_ANSWER_BYTES];
};

void talk_init(struct talk *talk, struct reactor *reactor, const struct talk_rules *rules);

/* Takes over `fd` and `request`, also when it fails. */
enum step_result talk_start(struct talk *talk, int fd, bool greeting_due,
                            struct wire_buffer *request, struct error *err);
void talk_consume(struct talk *talk, size_t length);

/* Takes at once what has already come, which may end the talk. */
void talk_attend(struct talk *talk);
void talk_cancel(struct talk *talk);
