/* A job's calls of the monitor and of the guest's init. They wait, and both peers are hostile. */
#pragma once

#include "host/common/public_error.h"
#include "protocol/wire.h"

/* A request such as ("PATCH /vm", "{...}"). */
int job_ask_monitor(const char *target, const char *body, struct error *err);

/* Connects to init. Close link->fd also after a failure. */
int job_reach_init(struct wire_link *link, struct error *err);
/* Sends and frees `request`, and takes an OK into `storage` of WIRE_FRAME_BYTES. */
int job_ask_init(struct wire_link *link, struct wire_buffer *request, void *storage,
                 struct frame *answer, struct error *err);
