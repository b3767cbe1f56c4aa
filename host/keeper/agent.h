/* The keeper's own requests to thimble-init, one at a time. Its answers are hostile. */
#pragma once

#include "host/keeper/guest_plan.h"
#include "host/keeper/talk.h"

struct agent {
    struct step_listener *listener;
    struct fd_watch arrival; /* Where a booting guest's init connects. */
    struct wire_buffer introduction;
    size_t answers_due;
    bool hello_due, introduces;
    bool is_set_up; /* The guest has mounted its disks. */
    int spare_fd;   /* A connection that has served its purpose, for the next command. */
    struct talk talk;
};

/* Opens a connection to init. The monitor's greeting is still to be read from it. */
int agent_connect(struct error *err);

void agent_init(struct agent *agent, struct reactor *reactor, struct step_listener *listener);

/* Before the monitor of a guest that boots is started. */
int agent_listen(struct agent *agent, struct error *err);

/*
 * Sets up a new guest, or refreshes a clone, with the identity in `plan`. `listens` holds
 * `listen_count` LISTEN requests, and is freed.
 */
enum step_result agent_introduce(struct agent *agent, const struct guest_plan *plan,
                                 struct wire_buffer *listens, size_t listen_count,
                                 struct error *err);

/* Gives a guest that wakes entropy and the time. */
enum step_result agent_refresh(struct agent *agent, struct error *err);
enum step_result agent_set_clock(struct agent *agent, struct error *err);
/* FRAME_SYNC or FRAME_SHUTDOWN. */
enum step_result agent_write_out(struct agent *agent, enum frame_type type, struct error *err);

/* Gives up the request under way, and closes every connection. */
void agent_close(struct agent *agent);
