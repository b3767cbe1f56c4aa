/* A handle on a guest, for the rest of the library. Any thread. */
#pragma once

#include "host/common/keeper_protocol.h"
#include "host/common/values.h"

#define GUEST_WARNINGS_MAX 4

struct thimble_guest {
    int fd;            /* The connection to the keeper. */
    bool owner;        /* The guest ends with this handle. */
    int keeper_fd;     /* A process descriptor of the child that is to be reaped, or -1. */
    pid_t creator;     /* A child that fork() gave a copy of the handle must not stop the guest. */
    bool keeps_writes; /* It has a disk whose writes outlast it. */
    bool may_lack_secrets; /* See revival.h. */
    char warnings[GUEST_WARNINGS_MAX][THIMBLE_MESSAGE_BYTES];
    char name[GUEST_NAME_MAX_BYTES + 1];
};

/* Takes over `fd`, also when it fails. */
thimble_guest *guest_new(int fd, const char *name, struct error *err);

/*
 * Sends the request in `request`, which it frees, and waits for the answer. Returns the socket that
 * this came on.
 */
int guest_call(const thimble_guest *guest, struct wire_buffer *request, uint64_t deadline_ns,
               struct control_message *answer, struct error *err);

/* The two halves of thimble_stop(). `lazy` is that of CONTROL_STOP. */
int guest_request_stop(const thimble_guest *guest, bool lazy, struct error *err);
int guest_await_stop(const thimble_guest *guest, struct error *err);

/* The same, with a descriptor. */
int guest_call_with(const thimble_guest *guest, struct wire_buffer *request, int request_fd,
                    uint64_t deadline_ns, struct control_message *answer, struct error *err);

/* How long after a connection breaks the keeper may take to say that the guest has ended. */
#define EXPLANATION_TIMEOUT_MS 10000

/*
 * For when a connection to the guest broke with `err`. If the guest has ended by the deadline, that
 * replaces `err`. Returns -1.
 */
int guest_explain(const thimble_guest *guest, uint64_t deadline_ns, struct error *err);

/* A connection to init. While it is open the guest does not sleep. */
struct attachment {
    int fd;
    int token_fd;
    bool greeting;        /* The monitor's line comes before init's frames. */
    uint64_t deadline_ns; /* The end of the guest's lifetime. */
    uint64_t copy_limit_bytes;
    uint64_t relayed_since_ns; /* When it was made, if the guest has an egress relay; or 0. */
    bool wants_notes;
    struct frame defaults; /* CONTROL_DEFAULTS. */
    char *storage;
    pid_t creator;
};

/* Wakes the guest if it sleeps. Call attachment_close() also after a failure. */
int guest_attach(const thimble_guest *guest, uint64_t deadline_ns, struct attachment *attachment,
                 struct error *err);
void attachment_close(struct attachment *attachment);
