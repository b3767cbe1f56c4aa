/*
 * Puts a snapshot's files in place: write aside, sync, rename. A file that a client has linked or
 * mounted into the jail cannot be renamed over, and is written in place. A file that a guest has
 * mapped is never written to. Nothing here allocates.
 *
 * Order: publish_begin, publish_size_memory, the writes, publish_commit, publish_end.
 */
#pragma once

#include "vmm/api/api.h"

#include <sys/stat.h>

#define PUBLISH_SUFFIX  ".thimble-new"
#define PUBLISH_NO_ROOM "free some space, or use another disk"

struct published_file {
    int fd;
    bool in_place; /* `fd` is the file at `path`. Otherwise it is new and empty, at `staged`. */
    bool emptied;  /* In place, and not yet whole again. */
    char path[PATH_MAX], staged[PATH_MAX];
    struct statx last_in_place; /* What the previous snapshot wrote in place, or zeros. */
};

struct publication {
    struct published_file state, memory;
    /* Empty for a snapshot that is two paths. */
    char directory[PATH_MAX], staged_directory[PATH_MAX];
    bool keep_staged_state, transient;
};

/* The name under which a file is being written. */
static inline const char *publish_name(const struct published_file *file)
{
    return file->in_place ? file->path : file->staged;
}

/* Changes no file of an earlier snapshot. */
int publish_begin(struct publication *publication, const struct snapshot_request *request,
                  bool as_firecracker, struct error *err);
/*
 * Makes the memory file this many bytes of holes; one in place keeps its content if it is to be
 * `merged` with. An earlier snapshot that is written over can no longer be loaded after this.
 */
int publish_size_memory(struct publication *publication, uint64_t size_bytes, bool merged,
                        struct error *err);
int publish_commit(struct publication *publication, struct error *err);
/* After a publish_begin() that succeeded: removes what is unfinished, or what was replaced. */
void publish_end(struct publication *publication);
