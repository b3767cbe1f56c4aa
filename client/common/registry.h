/*
 * The state directory. Each guest has NAME.guest there, which its keeper holds locked; one that is
 * not locked was left by a keeper that was killed, and is swept up. Any thread.
 */
#pragma once

#include "client/common/error.h"
#include "client/common/values.h"

/* In a guest's directory: a link to a half-made snapshot elsewhere, to be swept up with it. */
#define REGISTRY_STAGING_LINK "staging"
/* Likewise: an empty file, there if the guest has a disk whose writes outlast it. */
#define REGISTRY_KEEPS_WRITES "keeps-writes"

/* Opens the state directory. Unless `create` is set, a missing one is THIMBLE_ERROR_NOT_FOUND. */
int registry_open(bool create, struct error *err);

/* Makes the guest's directory, and returns a descriptor that holds its lock. */
int registry_claim(int registry_fd, const char *name, struct error *err);
/* For the holder of the lock. Returns -1 if something is left. */
int registry_release(int registry_fd, const char *name);

/* Returns a blocking connection to the guest's keeper. */
int registry_connect(int registry_fd, const char *name, struct error *err);
bool registry_keeps_writes(int registry_fd, const char *name);

/* Removes what dead guests left. `found`, unless it is NULL, is called for each living one. */
void registry_sweep(int registry_fd, void (*found)(const char *name, void *context), void *context);
