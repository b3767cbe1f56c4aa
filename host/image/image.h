/*
 * Root images, as libthimble sees them. Any thread. The CMake target is `image`.
 *
 * A ready file-system image needs only image_read(). All else is the work of a separate program,
 * libexec/thimble/thimble-image:
 *
 *     resolve [--path] SOURCE   imports SOURCE into the cache unless it is there or is ready, and
 *                               describes the image; --path prints just its absolute path and "\n"
 *     resolve --send SOURCE     the same, but stdout is a socket, which gets a FRAME_OK with `path`
 *                               and the open image, so that no prune can come in between
 *     import SOURCE FILE        writes the image, with its settings, to FILE, and describes it
 *     pull [--send] REF         pulls an image by name, and prints its entry as `ls` does
 *     obtain --send REF         the same, unless the image is there once other pulls of it are over
 *     commit REF                keeps the answer to a guest's GET_ROOT, on stdin, as an image with
 *                               the settings of the one at IMAGE_TOOL_FD_BASE, and prints its entry
 *     ls                        prints an entry for each image that has a name
 *     rm REF...                 removes names, and prints what `prune` does
 *     prune [--older-than TIME] empties the cache, and prints {"removed": N, "freed_bytes": N}
 *     scratch FILE SIZE         makes an empty scratch disk (SIZE as for --memory); FILE must not
 *                               exist; prints nothing; with --temporary, syncs nothing
 *     seed USER-DATA NAME FILE  makes a NoCloud disk for a guest of that host name; prints nothing
 *     initrd INITRD FILE        lays Thimble's initramfs over a distribution's; prints nothing
 *
 * SOURCE is a directory, a tar file, an image archive or layout, or a ready image, and may be a
 * pipe.
 * "-" is stdin, which messages call by --stdin-name NAME. --tag TAG picks one of several images.
 * It is read only in a jail. --strict refuses a host that lacks a layer of that; otherwise
 * --progress warns of one.
 * A description is one line of JSON, or with --text a line for each field; "stop_signal" is left
 * out if the image names none:
 *
 *     {"path": "...", "type": "squashfs", "size_bytes": N, "env": ["A=b"], "user": "",
 *      "workdir": "", "entrypoint": [], "cmd": [], "stop_signal": N}
 *
 * It exits with 0, or with 1 after writing only the reason to stderr. With --progress before the
 * subcommand, a long import also reports there as it goes. The cache is $THIMBLE_STATE_DIR/.images,
 * else $XDG_CACHE_HOME/thimble/images, else ~/.cache/thimble/images. Its files never change, but
 * `prune` unlinks them: what must outlast that (a snapshot) takes a hard link or a copy.
 * With --owner PID it ends when that parent does, and tells how it fared as a keeper answers a
 * request, on the socket IMAGE_TOOL_FD_VERDICT.
 * `thimble image` becomes this program, and gives --as-thimble so that it fails as `thimble` does.
 */
#pragma once

#include "protocol/wire.h"

/* Relative to the prefix, which is the parent of the directory of `thimble`. */
#define IMAGE_TOOL_PATH         "libexec/thimble/thimble-image"
#define IMAGE_INITRD_PATH       "share/thimble/init.cpio"
#define IMAGE_DEFAULT_ROOT_PATH "share/thimble/busybox.img"

/* The files of the cache never change. */
#define IMAGE_CACHED_MODE 0444

/* The further descriptors of the program's `--owner` and `commit`. */
#define IMAGE_TOOL_FD_VERDICT 3
#define IMAGE_TOOL_FD_BASE    4

/* The type of an image that has partitions. The guest finds the root among them. */
#define IMAGE_TYPE_DISK "disk"

struct image {
    const char *type; /* For SETUP's root_type: "squashfs", "ext4", "erofs" or "disk". */
    uint64_t size_bytes;
    /* The image's settings. The texts may be NULL; the lists end with NULL and may be empty. */
    const char *user;
    const char *workdir;
    const char **env;
    const char **entrypoint;
    const char **cmd;
    int stop_signal; /* 0 if it names none. */
    void *storage;
};

/*
 * Returns 1 if `path` is a ready image, 0 if it is something else that `resolve` may take, or -1.
 * After 1, call image_free(); that is also harmless after the others.
 */
int image_read(const char *path, struct image *image, struct error *err);
/* Likewise for a file that is open, whose offset it moves. */
int image_read_open(int fd, const char *name, struct image *image, struct error *err);
void image_free(struct image *image);

/* Adds its settings to a frame, as the fields of host/image/trailer.h. */
void image_add_settings(const struct image *image, struct wire_buffer *fields);

/* Whether a ready image starts with these bytes. They are its first 2 KiB or more, or all of it. */
bool image_starts_with(const void *bytes, size_t length);
