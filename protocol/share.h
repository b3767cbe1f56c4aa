/*
 * Shared folders, between thimble-init and the host. To the host, all of it is untrusted.
 *
 * Mounting. SETUP and SHARES take these keys:
 *   [share...]    PORT:MODE:KIND:PATH, outer ones first. MODE is ro, rw or overlay, and KIND is
 *                 folder or file. The port is the same whenever the other three are, and
 *                 for an overlay the host's path too.
 *   [share_user]  USER[:GROUP], who seems to own the files; otherwise root
 *   [share_fork]  a flag: the host still knows the nodes and handles that the guest holds
 *   [time_ns]     when the host's files were as an overlay first finds them
 * A share that is mounted already stays, and any other is taken away. REFRESH does the latter to
 * all of them if it has the flag `unshare`.
 *
 * Serving. For each share the guest connects to that vsock port of the host, and the connection
 * carries the messages of linux/fuse.h back to back. The first request is SHARE_HELLO. The host
 * answers in order, and sends nothing else. A shared file is served as a
 * folder that holds only SHARE_FILE_NAME.
 *
 * A restore resets the connection. The guest then makes another, and sends again each request that
 * has had no answer. There are at most SHARE_WINDOW of those, and the host remembers that many
 * answers, so nothing is done twice.
 *
 * Changes. CHANGES (path: of an overlay share) is answered by OK (since_ns: the `time_ns` of its
 * first mount) and a tree, as for GET, of what the guest's layer holds. Nodes have further keys:
 *   [deleted]  a flag of an empty FILE: whatever the host has by that name is gone
 *   [whole]    a flag of a DIRECTORY: what it does not list is gone
 */
#pragma once

#include "base/util.h"

#include <linux/fuse.h>

#define SHARES_MAX      16
#define SHARE_FILE_NAME "file"

/* The most that one request reads or writes, and the longest message of either side. */
#define SHARE_TRANSFER_BYTES (256U * 1024)
#define SHARE_MESSAGE_BYTES  (SHARE_TRANSFER_BYTES + 4096)
#define SHARE_WINDOW         16

/* An opcode of our own, with no answer. Its header's uid and gid are those of `share_user`. */
#define SHARE_HELLO 0x7400

struct share_hello {
    uint64_t since_ns;
};

enum share_mode {
    SHARE_RW,
    SHARE_RO,
    SHARE_OVERLAY,
    SHARE_MODES,
};

static inline const char *share_mode_name(enum share_mode mode)
{
    return mode == SHARE_RW ? "rw" : mode == SHARE_RO ? "ro" : "overlay";
}

static inline bool share_is_answered(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT &&
           opcode != SHARE_HELLO;
}
