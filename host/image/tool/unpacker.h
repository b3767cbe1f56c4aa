/*
 * The unpacker is a jailed child process, and the only one that reads an archive or a tree. It
 * holds the source and two nameless files. The importer itself keeps the cache and the terminal,
 * and does not trust what the unpacker reports. Call these in order.
 */
#pragma once

#include "host/image/tool/source.h"

struct unpacker {
    pid_t pid;
    int channel_fd;
    struct progress *progress;
    bool looks_ready; /* The source is a file that starts as a ready image does. */
    /* Equal for two sources only if they are the same and unchanged; empty if that is not known. */
    char fingerprint[DIGEST_HEX_BYTES];
    char missing_layers[ERROR_MESSAGE_BYTES];
};

#define UNPACKER_NONE ((struct unpacker){.channel_fd = -1})
#define AUTO_UNPACKER __attribute__((cleanup(unpacker_close)))

/*
 * Starts it on `fd`, which may be a pipe, and waits for its survey. With `is_strict`, fails if the
 * host lacks a layer of the jail. Close it even on failure.
 */
int unpacker_open(struct unpacker *unpacker, int fd, const char *name, const char *tag,
                  bool is_strict, struct progress *progress, struct error *err);

/* Likewise for the tar stream of a guest's root. The image gets the settings of `base`. */
int unpacker_open_root(struct unpacker *unpacker, int fd, const struct image *base, bool is_strict,
                       struct progress *progress, struct error *err);

/*
 * Fills the empty file `image_fd`, with a temporary file in the directory that holds `beside`. The
 * unpacker is gone when this returns, so the image can no longer change.
 */
int unpacker_convert(struct unpacker *unpacker, int image_fd, const char *beside,
                     struct error *err);

void unpacker_close(struct unpacker *unpacker);
