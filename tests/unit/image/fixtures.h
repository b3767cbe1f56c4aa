/* Sources for thimble-image, and ways to look at what it makes of them. */
#pragma once

#include "tests/unit/unit.h"

#include "base/util.h"

#include <sys/stat.h>

struct member {
    const char *name;
    const char *text; /* A file's content. With none of these three, it is a directory. */
    const char *symlink;
    const char *hardlink;
    mode_t mode; /* With its type, for a special file. */
    uint32_t uid;
    time_t mtime_s;
    const char *acl; /* As text. */
};

#define MEMBERS(...) ((const struct member[]){__VA_ARGS__, {0}})

void write_tar(const char *path, const struct member *members);

struct sample_image {
    const struct member *layers[4];
    const char *settings;     /* The JSON of "config". */
    const char *architecture; /* The host's if NULL. */
};

/* Adds the image to the layout `directory`, compressed, and returns its descriptor's JSON. */
char *write_oci_image(const char *directory, const struct sample_image *image);
/* Stores `json` in the layout, and returns a descriptor with `extra` members (or ""). */
char *write_oci_blob(const char *directory, const char *json, const char *extra);
void write_oci_index(const char *directory, const char *descriptors);
void write_oci(const char *directory, const struct sample_image *image);

/* As `docker save` wrote it before version 25, but not yet packed: layers are N/layer.tar. */
void write_docker(const char *directory, const struct sample_image *image);

/* Runs a shell command, in which `image` is the tool, and returns what it prints on both streams.
 */
const char *succeed(const char *format, ...) PRINTF_LIKE(1);
const char *fail_with_1(const char *format, ...) PRINTF_LIKE(1);

/* Imports `source` as out.img, and gives "path path -> target ..." for all that is in it. */
const char *imported_names(const char *source);
/* The content of a file of out.img, and its "mode uid/gid". */
const char *imported_text(const char *path);
const char *imported_attributes(const char *path);

/* `descriptor` with more members. */
char *with_members(const char *descriptor, const char *members);
char *text_of(const char *format, ...) PRINTF_LIKE(1);

void add_archive_tests(TCase *tests);
void add_container_tests(TCase *tests);
void add_file_tests(TCase *tests);
void add_squash_tests(TCase *tests);
