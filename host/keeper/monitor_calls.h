/*
 * Calls of the monitor's API. A call cannot be taken back: one that is given up still runs, and the
 * next is sent after its answer. So the monitor always ends in the state that was asked for last.
 */
#pragma once

#include "host/keeper/talk.h"

enum monitor_call {
    CALL_NONE,
    CALL_PAUSE,
    CALL_RESUME,
    CALL_SAVE_FULL, /* These two write MONITOR_SNAPSHOT. */
    CALL_SAVE_DIFF,
    CALL_SAVE_TRANSIENT,
};

struct monitor_calls {
    struct step_listener *listener;
    bool is_awaited;
    enum monitor_call queued;
    struct talk talk;
};

/* The text of the request, to be freed; NULL if memory ran out. */
char *monitor_call_text(enum monitor_call call);

void monitor_calls_init(struct monitor_calls *calls, struct reactor *reactor,
                        struct step_listener *listener);
enum step_result monitor_calls_make(struct monitor_calls *calls, enum monitor_call call,
                                    struct error *err);
void monitor_calls_give_up(struct monitor_calls *calls);
/* For when the monitor goes. */
void monitor_calls_close(struct monitor_calls *calls);
