/* Passes the guest's outgoing connections to the host; see protocol/egress_protocol.h. */
#pragma once

#include "protocol/wire.h"

/* Serves an EGRESS, but for the answer. It may come again, as it does for a clone. */
int outgoing_start(const struct frame *request, struct error *err);
