/* A running command, for the rest of the library. */
#pragma once

#include "host/lib/exchange.h"
#include "host/lib/guest.h"

#include <pthread.h>

struct stream_relay;

struct thimble_process {
    const thimble_guest *guest;
    int poll_fd;  /* An epoll instance of the connection and the timer. */
    int timer_fd; /* -1 until there is a deadline. */
    uint64_t deadline_ns;
    bool deadline_is_guests;
    char program[PROGRAM_NAME_BYTES];
    struct stream_relay *relay; /* The relaying thread's alone; one allocation. */

    pthread_mutex_t lock; /* For all below. */
    struct attachment attachment;
    bool watches_output;      /* Whether poll_fd waits for room in the socket. */
    uint64_t explained_by_ns; /* 0 until the connection breaks; see awaits_explanation(). */
    bool failed;
    struct error failure;
    struct exchange exchange;
};

/* Sends the command. Takes over the attachment, also when it fails. */
thimble_process *process_start(const thimble_guest *guest, const thimble_command *command,
                               struct attachment *attachment, struct error *err);

/* Likewise for a WATCH, whose `request` it takes over too. */
thimble_process *process_watch(const thimble_guest *guest, struct wire_buffer *request,
                               struct attachment *attachment, struct error *err);

/* Kills the command unless it has ended, and gives it the status of this signal. */
void process_cut_short(thimble_process *process, int signal_number);

/* Likewise, with the status of a timeout. */
void process_time_out(thimble_process *process);
