/* A command as the library holds it. */
#pragma once

#include "host/common/public_error.h"
#include "protocol/wire.h"

struct thimble_command {
    struct wire_buffer fields; /* One frame, of arg... and env... */
    struct wire_buffer files;  /* One frame of ENV_FILE_KEY, or nothing. */
    char *workdir, *user;      /* NULL for the guest's. */
    uint64_t timeout_ms;       /* 0 for none. */
    bool pass_stdin, entrypoint, detach, terminal, builtin;
    uint64_t columns, rows;
    uint64_t memory_bytes, pids_limit; /* 0 for none. */
};

/* Adds FRAME_EXEC to `request`. `defaults` is the guest's CONTROL_DEFAULTS. */
int command_encode(const thimble_command *command, const struct frame *defaults,
                   struct wire_buffer *request, struct error *err);
