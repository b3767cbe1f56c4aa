#include "host/image/tool/bundle.h"

#include "base/json_text.h"
#include "host/image/tool/digest.h"
#include "host/image/tool/expander.h"

#include <string.h>

#define DOCUMENT_MAX_BYTES (8 * MIB)
/* In all, since indexes can name one another any number of times. */
#define DOCUMENTS_MAX       10000
#define DOCUMENTS_MAX_BYTES (128 * MIB)

bool bundle_has(struct bundle *bundle, const char *path)
{
    return path && rootfs_find(bundle->files, bundle->base, path);
}

const struct content *bundle_find(struct bundle *bundle, const char *path)
{
    const struct node *node = path ? rootfs_find(bundle->files, bundle->base, path) : NULL;

    if (node && S_ISREG(node->inode->mode))
        return &node->inode->content;
    error_set(bundle->err, ERROR_CONFIG, "it lacks %.300s: " DAMAGE_CURE, path ?: "a file's name");
    return NULL;
}

/* Checks `content` against `expected` unless that is NULL, and copies it unless `copy` is. */
static int read_checked(struct bundle *bundle, const struct content *content, const char *expected,
                        char *copy)
{
    AUTO_READER struct reader reader = {.fd = -1};
    struct digest digest;
    ssize_t got;

    digest_start(&digest);
    if ((expected && digest_start_for(&digest, expected, bundle->err) < 0) ||
        reader_open(&reader, bundle->spool, content, bundle->err) < 0)
        return -1;
    while ((got = reader_next(&reader, bundle->err)) > 0) {
        digest_add(&digest, reader.chunk, (size_t)got);
        if (copy)
            copy = mempcpy(copy, reader.chunk, (size_t)got);
    }
    if (got < 0)
        return -1;
    return expected ? digest_check(&digest, expected, bundle->err) : 0;
}

int bundle_check(struct bundle *bundle, const struct content *content, const char *digest)
{
    return read_checked(bundle, content, digest, NULL);
}

static int parse(struct bundle *bundle, const struct content *content, const char *digest,
                 json_t **value)
{
    size_t length = content->size_bytes;
    json_error_t problem;

    if (length > DOCUMENT_MAX_BYTES)
        return error_config(bundle->err, "it is over the limit of %u MiB",
                            (unsigned)(DOCUMENT_MAX_BYTES / MIB));
    bundle->document_bytes += length;
    if (++bundle->document_count > DOCUMENTS_MAX || bundle->document_bytes > DOCUMENTS_MAX_BYTES)
        return error_config(bundle->err, "the manifests pass the limit of %d, or of %u MiB in all",
                            DOCUMENTS_MAX, (unsigned)(DOCUMENTS_MAX_BYTES / MIB));
    AUTO_FREE char *text = calloc(1, length + 1);
    if (!text)
        return error_host(bundle->err, "%m");
    const char *start = text;
    if (read_checked(bundle, content, digest, text) < 0 ||
        json_text_prepare(&start, &length, bundle->err) < 0)
        return -1;
    /* Docker writes an empty list as null. */
    *value = json_loadb(start, length, JSON_DECODE_ANY, &problem);
    if (!*value)
        return error_config(bundle->err, "it is cut short or damaged (line %d: %s): " DAMAGE_CURE,
                            problem.line, problem.text);
    return 0;
}

json_t *bundle_load(struct bundle *bundle, const char *path, const char *digest)
{
    const struct content *content = bundle_find(bundle, path);
    json_t *value = NULL;

    if (content && parse(bundle, content, digest, &value) < 0)
        error_prefix(bundle->err, "%.300s", path);
    return value;
}
