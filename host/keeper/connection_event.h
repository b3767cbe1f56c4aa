/* The event of a forwarded connection. */
#pragma once

#include "host/common/values.h"
#include "host/keeper/record.h"

/* `accepted_fd` came from the forward's listener. `failure` is why it is not passed on, or NULL. */
void record_connection(struct event_record *record, const struct forward_spec *spec,
                       int accepted_fd, const char *failure);
