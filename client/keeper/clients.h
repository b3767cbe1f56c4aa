/* Serves the library's handles, as client/common/control.h describes. */
#pragma once

#include "client/keeper/keeper.h"

int clients_listen(struct keeper *keeper, struct error *err);

/* Serves a handle. Takes over `fd`, also when it fails. */
int clients_add(struct keeper *keeper, int fd);

/* Whether a command, a copy or a forwarded connection is under way. */
bool clients_busy(const struct keeper *keeper);

/* Sends CONTROL_END to every handle. */
void clients_tell_end(struct keeper *keeper);
