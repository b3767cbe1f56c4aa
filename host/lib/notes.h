/*
 * Tells the keeper, for its record, what an attachment is used for: the notes of
 * host/common/keeper_protocol.h. None waits, and none holds a variable's value. Any thread.
 */
#pragma once

#include "host/lib/guest.h"
#include "protocol/tree.h"

/* `request` is the EXEC, which has not been sent yet. */
void note_command(const struct attachment *attachment, const struct frame *request);
/* `id` is 0 if the guest gave none. */
void note_detached(const struct attachment *attachment, uint64_t id);
void note_exit_status(const struct attachment *attachment, const struct thimble_status *status,
                      bool out_of_memory);

/* `host_path` is NULL for a stream. */
void note_copy(const struct attachment *attachment, bool is_inward, const char *host_path,
               const char *guest_path);
void note_copied(const struct attachment *attachment, const struct copy_totals *totals);

void note_failure(const struct attachment *attachment, const struct error *err);
