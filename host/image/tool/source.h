/* Anything that an image can be made from. Call these in order; all but the first in a jail. */
#pragma once

#include "host/image/image.h"
#include "host/image/tool/digest.h"
#include "host/image/tool/spool.h"
#include "protocol/wire.h"

struct source {
    struct folder folder; /* Its top_fd is the source, whatever that is. */
    const char *tag;
    /* If set, the source is the answer to a guest's GET_ROOT, and these are its settings. */
    const struct image *base;
    struct stat status;
    bool is_directory;
    uint64_t size_bytes;
    struct spool spool;
    struct rootfs files;
    struct rootfs merged;
    struct rootfs *root; /* One of those two; NULL if the spool holds a ready image. */
    struct wire_buffer settings;
};

/* What can be learnt cheaply. */
struct source_survey {
    uint32_t looks_ready; /* It is a file that starts as a ready image does. */
    /* Of a directory: the names, identities, sizes and times of its files, and their last change.
     */
    char tree_digest[DIGEST_HEX_BYTES];
    struct timespec last_change;
};

/* Reads nothing. `fd` may be a pipe. Close it even on failure. */
int source_open(struct source *source, int fd, const char *name, const char *tag,
                struct progress *progress, struct error *err);

int source_survey(struct source *source, struct source_survey *survey, struct error *err);

/* Reads and merges it. Takes over `spool_fd`, an empty temporary file. */
int source_load(struct source *source, int spool_fd, struct error *err);

/* `image_fd` is an empty file. */
int source_write(struct source *source, int image_fd, struct error *err);

void source_close(struct source *source);

#define AUTO_SOURCE __attribute__((cleanup(source_close)))
