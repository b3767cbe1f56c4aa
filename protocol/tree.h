/*
 * Sends and receives trees of files, for both ends of protocol/protocol.h. Any thread.
 *
 * A writer turns nodes into frames, and a reader checks frames and turns them back. tree_send()
 * and tree_receive() join those to a file system. The receiver takes one name at a time, relative
 * to a directory that it holds open, and never follows a link of an untrusted sender's.
 *
 * Level 2 adds keys, which level 1 ignores:
 *   [mtime_s]       the seconds, in two's complement, where mtime_ns cannot hold them; that is
 *                   then only the fraction
 *   [atime_ns]      with [atime_s] likewise
 *   [xattr...]      NAME=HEX: an extended attribute. Only names that start with "user." count
 *   [shared]        a flag of a FILE: a HARD_LINK may name it
 *   [implied]       a flag of a DIRECTORY that is entered only to reach what is below: if the copy
 *                   has made it already, it stays as it is
 * and frames, which only a peer of level 2 may be sent:
 *   HOLE            size: stands for so many zeros, among a file's DATA frames
 *   HARD_LINK       name, target: the path of an earlier file, from the top directory
 *   FIFO            name, mode, mtime_ns
 */
#pragma once

#include "base/directory.h"
#include "protocol/wire.h"

#include <limits.h>

#define TREE_MODE_BITS    07777
#define TREE_XATTR_PREFIX "user."
/* The names and values of one node's extended attributes. Those that do not fit are left out. */
#define TREE_XATTRS_MAX_BYTES (16 * KIB)
/* Every entry but the first few counts against a limit on bytes, since it takes a block. */
#define TREE_FREE_ENTRIES 1024
#define TREE_ENTRY_BYTES  4096

struct copy_totals {
    uint64_t entries;
    uint64_t bytes; /* Holes included. */
    uint64_t skipped;
};

/* The path of the node at hand, for messages only: a long one is cut short. */
struct tree_trail {
    char text[PATH_MAX];
    size_t lengths[TREE_DEPTH_MAX + 1];
};

void tree_trail_set(struct tree_trail *trail, unsigned depth, const char *name);

struct tree_node {
    enum frame_type type; /* FILE, SYMLINK, HARD_LINK, FIFO, DIRECTORY or LEAVE. */
    const char *name;
    const char *target;
    mode_t mode;
    struct timespec atime; /* tv_nsec is UTIME_OMIT if it is not known. */
    struct timespec mtime;
    uint64_t size_bytes;
    bool is_shared;
    bool is_implied;
};

/* Writing */

/* Set the first four members and zero the rest. The caller frees `frames`. */
struct tree_writer {
    struct wire_link *link;
    bool is_level_2; /* Of the reader. If not, the caller writes no HARD_LINK or FIFO. */
    struct copy_totals *totals;
    struct error *err; /* If the reader answers early, which it does only to fail, its reason. */
    struct wire_buffer frames;
    size_t xattr_bytes;
    char answer[WIRE_FRAME_BYTES];
};

/* A node, then its extended attributes, and then a file's content. */
int tree_write_node(struct tree_writer *writer, const struct tree_node *node);
void tree_write_xattr(struct tree_writer *writer, const char *name, const void *value,
                      size_t length);
int tree_write_data(struct tree_writer *writer, const void *bytes, size_t length);
int tree_write_hole(struct tree_writer *writer, uint64_t size_bytes);
int tree_write_end(struct tree_writer *writer);

/* Sends the file or directory at `path`. */
int tree_send(struct wire_link *link, const char *path, bool is_level_2, struct copy_totals *totals,
              struct error *err);

/* Reading */

struct tree_target {
    const char *path; /* These two are as in FRAME_PUT. */
    const char *name;
    /*
     * Only a trusted sender sets exact modes, makes FIFOs, and has its directories merged through
     * the symbolic links that are already there. Otherwise the umask applies and set-ID bits are
     * dropped.
     */
    bool trusted;
    struct owner owner; /* For a trusted sender. */
    uint64_t max_bytes;
    uint64_t max_entries;
    /* Optional. Called before a file gets a temporary name; any earlier such name is gone. */
    void (*announce_draft)(void *context, int directory_fd, const char *name);
    void *context;
};

/* Set the first four members and zero the rest. */
struct tree_reader {
    struct wire_link *link;
    const struct tree_target *target;
    struct copy_totals *totals;
    struct error *err;
    struct tree_node node; /* Its texts last until the next node. The top one has no name. */
    unsigned depth;        /* Of that node; for LEAVE, of the directory that is left. */
    struct tree_trail trail;
    uint64_t content_left_bytes;
    uint64_t charged_bytes;
    struct frame node_frame;
    char node_storage[WIRE_FRAME_BYTES];
    char content_storage[WIRE_FRAME_BYTES];
};

struct tree_xattr {
    const char *field; /* NULL to get the first. */
    char name[NAME_MAX + 1];
    uint8_t value[TREE_XATTRS_MAX_BYTES];
    size_t length;
};

/*
 * These return 1 for the next item, 0 after the last, or -1. A node is within the target's limits,
 * and its name is one component. Read all of a file's content before the next node.
 */
int tree_read_node(struct tree_reader *reader);
int tree_read_xattr(struct tree_reader *reader, struct tree_xattr *xattr);
/* *bytes is NULL for a hole. */
int tree_read_content(struct tree_reader *reader, const void **bytes, uint64_t *length);

/* Counts bytes against the target's limit. */
int tree_charge(struct tree_reader *reader, uint64_t size_bytes);
/* Fails the copy as the sender's fault. Returns -1. */
int tree_malformed(struct tree_reader *reader, const char *what);

/*
 * Makes the tree in the file system. A file gets its name only once it is whole, and until then
 * the one that it replaces stays.
 */
int tree_receive(struct wire_link *link, const struct tree_target *target,
                 struct copy_totals *totals, struct error *err);
