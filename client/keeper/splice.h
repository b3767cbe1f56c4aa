/* Carries one forwarded connection both ways, half-closes too, in bounded memory. */
#pragma once

#include "client/keeper/keeper.h"

#define SPLICES_MAX 1000

/*
 * Takes over both non-blocking sockets. With `answer_due`, the guest's side starts with the
 * monitor's greeting and init's answer to CONNECT.
 */
void splice_start(struct keeper *keeper, int host_fd, int guest_fd, bool answer_due);
