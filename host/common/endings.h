/*
 * How guests ended, kept for a while in the state directory, for a caller that comes to wait just
 * too late. Only the holder of a guest's name, as in registry.h, changes its entry. Any thread.
 */
#pragma once

#include "host/common/public_error.h"

#define ENDINGS_KEPT_S 3600

#define ENDING_STOPPED_MESSAGE "the guest was stopped"
/* What a client concludes when a keeper has gone without a word. */
#define ENDING_TIMEOUT_MESSAGE "the guest reached its time limit"
#define ENDING_MOVED_MESSAGE   "the guest has moved to another host"
#define ENDING_KEEPER_KILLED   "the guest's keeper was killed"

/* On a full disk, nothing is kept. */
void endings_add(int registry_fd, const char *name, const struct thimble_end *end);
void endings_forget(int registry_fd, const char *name);
bool endings_find(int registry_fd, const char *name, struct thimble_end *end);
