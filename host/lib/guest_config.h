/* A configuration as the library holds it. */
#pragma once

#include "host/common/keeper_protocol.h"
#include "host/common/settings.h"

struct thimble_config {
    struct wire_buffer settings; /* One frame of CONTROL_SETTINGS. */
    int progress_fd;
    enum keeper_task task; /* Only the library's own configurations set these two. */
    int stream_fds[2];
};

/* The one frame in a buffer that has not failed. */
struct frame buffered_frame(const struct wire_buffer *buffer);

/* Adds the fields of `frame` to the frame being built. */
void add_fields(struct wire_buffer *buffer, const struct frame *frame);

/* Adds the options in a policy's text to the frame being built. Paths start at `base`. */
int policy_parse(const char *text, size_t length, const char *base, struct wire_buffer *buffer,
                 struct error *err);

bool config_has(const thimble_config *config, const char *name);
