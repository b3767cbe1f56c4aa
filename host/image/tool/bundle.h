/* The files of an image archive or layout: its JSON documents and its layers. */
#pragma once

#include "host/image/tool/spool.h"

#include <jansson.h>

struct bundle {
    struct rootfs *files;
    struct node *base; /* The directory that paths start from. */
    struct spool *spool;
    uint64_t document_count, document_bytes; /* Read so far. */
    struct error *err;
};

bool bundle_has(struct bundle *bundle, const char *path);

/* A regular file, or NULL with an error. `path` may be NULL, as a document may lack it. */
const struct content *bundle_find(struct bundle *bundle, const char *path);

int bundle_check(struct bundle *bundle, const struct content *content, const char *digest);

/* Checks it against `digest` unless that is NULL. Returns NULL on failure. */
json_t *bundle_load(struct bundle *bundle, const char *path, const char *digest);

/* NULL unless that member is a string. */
static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
