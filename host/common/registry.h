/*
 * The state directory. Each guest has NAME.guest there, which its keeper holds locked. If the
 * keeper is killed, the guest is an orphan for as long as its monitor takes to end; then its
 * directory is swept up, unless the guest sleeps: see host/common/sleeper_files.h. Any thread.
 */
#pragma once

#include "host/common/public_error.h"
#include "host/common/values.h"

/* In a guest's directory: a link to a half-made snapshot elsewhere, to be swept up with it. */
#define REGISTRY_STAGING_LINK "staging"
/* Likewise: an empty file, there if the guest has a disk whose writes outlast it. */
#define REGISTRY_KEEPS_WRITES "keeps-writes"

/* Opens the state directory. Unless `create` is set, a missing one is THIMBLE_ERROR_NOT_FOUND. */
int registry_open(bool create, struct error *err);

/*
 * Makes the guest's directory, and returns a descriptor that holds its lock. If it fails because an
 * orphan has the name, errno is EAGAIN.
 */
int registry_claim(int registry_fd, const char *name, struct error *err);
/* Likewise for the directory of a guest that sleeps with no keeper. */
int registry_reclaim(int registry_fd, const char *name, struct error *err);
/* For the holder of the lock. Returns -1 if something is left. */
int registry_release(int registry_fd, const char *name);

/*
 * These two are for a process that works in the guest's directory.
 *
 * The tether is a pipe. The monitor gets its reading end, which is returned, and so sees the keeper
 * end; and that end holds a lock, by which others see the monitor end.
 */
int registry_open_tether(int *keepers_fd, struct error *err);
/* Makes REGISTRY_STAGING_LINK. A sweep leaves its target to this process for as long as it lives.
 */
int registry_note_staging(const char *path, struct error *err);

/* Opens the directory of a guest. */
int registry_open_guest(const char *name, struct error *err);

/* Returns a blocking connection to the guest's keeper. */
int registry_connect(int registry_fd, const char *name, struct error *err);
/* Whether the guest's directory has that file. */
bool registry_has_file(int registry_fd, const char *name, const char *path);
/* Whether a keeper, an orphan or a sleeping guest has the name. */
bool registry_is_held(int registry_fd, const char *name);
bool registry_has_orphan(int registry_fd);

/* Removes what dead guests left. `found`, unless it is NULL, is called for each name that is held.
 */
void registry_sweep(int registry_fd, void (*found)(const char *name, void *context), void *context);
/* A sweep for each start. Among many guests it is made only once a minute. */
void registry_tidy(int registry_fd);
