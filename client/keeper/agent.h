/* The keeper's own requests to thimble-init. Its answers are hostile. */
#pragma once

#include "client/keeper/keeper.h"

#define WRITE_OUT_TIMEOUT_MS 30000

/* Opens a connection to init. The monitor's greeting is still to be read from it. */
int agent_connect(struct keeper *keeper, struct error *err);

/* Waits on `listener_fd` for a booting guest's init, and sets the guest up. */
int agent_set_up(struct keeper *keeper, int listener_fd, struct error *err);

/* Gives a restored guest entropy and the time; and a clone its name, addresses and listeners. */
int agent_refresh(struct keeper *keeper, bool is_clone, struct error *err);

/* Has the guest write out its disks, for a bounded time. */
int agent_write_out(struct keeper *keeper, bool shut_down, struct error *err);

/* Sets the guest's wall clock to the host's. */
int agent_set_clock(struct keeper *keeper, struct error *err);
