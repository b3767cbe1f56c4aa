/* A running command: its input, output, signals and exit, as frames. */
#pragma once

#include "guest/init/channel.h"
#include "guest/init/init_loop.h"
#include "guest/init/oom.h"

/* Serves an EXEC. On success it has taken the channel. */
int command_start(struct channel *channel, const struct frame *request, struct error *err);

/* These three serve detached commands too. */

/* Sends the OK of an EXEC. An `id` of 0 is left out. */
void command_confirm_start(struct channel *channel, pid_t pid, uint64_t id);
/* Signals the process group of the task's child. */
void command_signal(const struct task *task, int number);
/* Adds the fields of EXIT. */
void command_add_status(struct wire_buffer *frames, int wait_status, const struct oom_account *oom);
