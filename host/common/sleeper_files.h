/*
 * What lets a sleeping guest outlast its keeper. Beside the monitor's state and memory, its
 * SLEEPER_DIRECTORY holds:
 *
 *     sleeper       CONTROL_SLEEPER. It gets this name last, and loses it before the guest runs
 *     options       CONTROL_SETTINGS for a new keeper, with no secret's value
 *     defaults      CONTROL_DEFAULTS
 *     disk-N.img    a link to, or a copy of, each disk that is not found by its path
 *     share-PORT, versions    what the helper of its shares knew
 *
 * The fields of CONTROL_SLEEPER are format, listing (JSON), origin, started, [ends_ns] (on the wall
 * clock), cpus, memory_bytes, link, mac, address..., and for each disk: disk_path, disk_name,
 * disk_kind, disk_bytes and disk_written_ns. Any thread.
 */
#pragma once

#include "host/common/keeper_protocol.h"

#define SLEEPER_FORMAT 1

/* These are relative to the guest's directory. */
#define SLEEPER_DIRECTORY "asleep"
#define SLEEPER_MARK      SLEEPER_DIRECTORY "/sleeper"
#define SLEEPER_OPTIONS   SLEEPER_DIRECTORY "/options"
/* An empty file, there while the guest's keeper lacks the values of its secrets. */
#define SLEEPER_LACKS_SECRETS "lacks-secrets"

/* The cause and the cure, for a secret whose variable is missing: its length, and its name. */
#define SLEEPER_SECRET_ADVICE                                                                      \
    "its secret was not kept on disk; set the variable %.*s, and run `thimble wake`"

/* Reads one of the frames. The caller frees *storage, also after a failure. */
int sleeper_read_file(int directory_fd, const char *path, enum control_type type,
                      struct frame *frame, char **storage, struct error *err);

/* NEVER_NS if it has no time limit. */
uint64_t sleeper_time_left_ns(const struct frame *mark);
