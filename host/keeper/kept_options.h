/* The guest's options as KEEPER_FD_SETTINGS holds them, where forks and `inspect` read them. */
#pragma once

#include "host/common/keeper_protocol.h"

/* Begins a CONTROL_SETTINGS with `old`, but for the keys in `left_out`: NULL, or ended by NULL. */
void options_copy_without(struct wire_buffer *options, const struct frame *old,
                          const char *const *left_out);
/* Likewise with the guest's. */
int kept_options_copy(struct wire_buffer *options, const char *const *left_out, struct error *err);
/* Frees `options`. */
int kept_options_replace(struct wire_buffer *options, struct error *err);
