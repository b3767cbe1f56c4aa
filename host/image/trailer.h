/*
 * How an image's settings are stored: after the file system, where the kernel does not look.
 *
 *     squashfs | zeros | fields | struct image_trailer
 *
 * The fields are written as in protocol/protocol.h: env..., [user], [workdir], entrypoint...,
 * cmd..., [stop_signal]. A reader passes over those that it does not know.
 */
#pragma once

#include "base/util.h"

#define IMAGE_TRAILER_MAGIC      "THIMBLEI"
#define IMAGE_TRAILER_VERSION    1
#define IMAGE_SETTINGS_MAX_BYTES MIB

/* Little-endian. */
struct image_trailer {
    uint32_t fields_bytes;
    uint32_t version;
    char magic[sizeof(IMAGE_TRAILER_MAGIC) - 1];
};
