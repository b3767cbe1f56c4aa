/*
 * The three standard streams: never closed by surprise, never blocking, and left as they were
 * found. Control thread only.
 */
#pragma once

#include "devices/console.h"

#include <asm/termbits.h>

struct streams {
    bool unblocked[3]; /* O_NONBLOCK was set on a description that the caller shares. */
    bool raw;          /* stdin is a terminal, and `mode` is to be put back. */
    struct termios mode;
};

/* First of all: fills closed streams, so that no file takes their place, and unblocks stderr. */
void streams_open(struct streams *streams);

/* Gives the console non-blocking descriptors of its own. */
int streams_for_console(struct streams *streams, struct console_stdio *console, struct error *err);

/* Makes the console's terminal raw, and closes stdin and stdout unless there is more to undo. */
void streams_hand_over(struct streams *streams, const struct console_stdio *console);

/* False unless the console is on a terminal. */
bool streams_terminal_size(const struct streams *streams, uint16_t *columns, uint16_t *rows);

void streams_restore(const struct streams *streams);
