/* Anything that an image can be made from. Call these in order. */
#pragma once

#include "client/image/tool/digest.h"
#include "client/image/tool/spool.h"
#include "guest/wire.h"

struct source {
    struct folder folder; /* Its top_fd is the source, whatever that is. */
    const char *tag;
    bool is_directory;
    uint64_t size_bytes;
    /* Equal for two sources only if they are the same and unchanged; empty if that is not known. */
    char fingerprint[DIGEST_HEX_BYTES];
    struct spool spool;
    struct rootfs files;
    struct rootfs merged;
    struct rootfs *root; /* One of those two; NULL if the spool holds a ready image. */
    struct wire_buffer settings;
};

/* Takes the fingerprint, and reads no content. `fd` may be a pipe. Close it even on failure. */
int source_open(struct source *source, int fd, const char *name, const char *tag,
                struct progress *progress, struct error *err);

/* Reads and merges it, with a temporary file in the directory that holds `beside`. */
int source_load(struct source *source, const char *beside, struct error *err);

/* `image_fd` is an empty file. */
int source_write(struct source *source, int image_fd, struct error *err);

void source_close(struct source *source);

#define AUTO_SOURCE __attribute__((cleanup(source_close)))
