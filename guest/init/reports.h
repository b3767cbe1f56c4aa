/* Tells the host what happens while nobody asks, as protocol/detached_protocol.h describes. */
#pragma once

#include "protocol/wire.h"

/* Adds the serial number to the one frame in `report`, and takes that over. They go out in order.
 */
void reports_send(struct wire_buffer *report);

/* A restore does not reset a connection that is still being made, so this starts it again. */
void reports_restart(void);
