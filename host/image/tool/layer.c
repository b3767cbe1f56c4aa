#include "host/image/tool/layer.h"

#include "host/image/tool/expander.h"

#include <archive.h>

#define TAR_BLOCK_BYTES       512
#define BZIP2_BLOCK_MAX_BYTES (46 * MIB)

struct tar_stream {
    struct expander *expander;
    struct archive *parser;
    struct layer_checks checks;
    uint64_t expanded_bytes;
    bool is_padded;
    bool has_failed; /* `err` has a better reason than libarchive's. */
    struct error *err;
};

/* Names stay the bytes that they are, which libarchive warns of if they are not ASCII. */
static bool is_usable(int result)
{
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

static int fail_as_damaged(struct tar_stream *stream, const char *reason)
{
    if (stream->has_failed)
        return -1;
    return error_config(stream->err, "it is cut short or damaged (%s): " DAMAGE_CURE,
                        reason ?: "a header cannot be read");
}

static ssize_t read_stored(void *context, const void **bytes, struct error *err)
{
    struct reader *reader = context;

    *bytes = reader->chunk;
    return reader_next(reader, err);
}

static la_ssize_t read_expanded(struct archive *archive, void *context, const void **bytes)
{
    static const char padding[TAR_BLOCK_BYTES];
    struct tar_stream *stream = context;
    ssize_t got = stream->has_failed ? -1 : expander_next(stream->expander, bytes);

    (void)archive;
    if (got == 0 && stream->checks.has_digest && !stream->is_padded) {
        stream->is_padded = true;
        *bytes = padding;
        return (la_ssize_t)(-stream->expanded_bytes % TAR_BLOCK_BYTES);
    }
    if (got > 0 && (stream->expanded_bytes += (uint64_t)got) > SPOOL_MAX_BYTES)
        got = error_config(stream->err, "it expands past the limit of %u GiB",
                           (unsigned)(SPOOL_MAX_BYTES / GIB));
    if (got > 0 && stream->checks.expanded)
        digest_add(stream->checks.expanded, *bytes, (size_t)got);
    stream->has_failed = got < 0;
    return got;
}

static int read_rest(struct tar_stream *stream, uint64_t until_bytes)
{
    const void *rest;

    while (stream->expanded_bytes < until_bytes && read_expanded(NULL, stream, &rest) > 0)
        continue;
    return stream->has_failed ? -1 : 0;
}

static int open_parser(struct tar_stream *stream)
{
    stream->parser = archive_read_new();
    if (!stream->parser)
        return error_host(stream->err, "%m");
    archive_read_support_format_tar(stream->parser);
    archive_read_support_format_empty(stream->parser);
    if (archive_read_open(stream->parser, stream, NULL, read_expanded, NULL) == ARCHIVE_OK)
        return 0;
    /* bzip2 tells of a damaged block only after it has given all of it. */
    if (read_rest(stream, BZIP2_BLOCK_MAX_BYTES) < 0)
        return -1;
    return error_config(stream->err,
                        "it is no tar file, OCI layout, `docker save` archive, or raw image of "
                        "squashfs, ext4 or erofs without a partition table");
}

static int spool_member(struct tar_stream *stream, struct spool *spool, struct archive_entry *entry,
                        struct content *content)
{
    const void *bytes;
    size_t length;
    la_int64_t offset;
    int result;

    if (spool_reserve(spool, (uint64_t)archive_entry_size(entry), content, stream->err) < 0)
        return -1;
    while ((result = archive_read_data_block(stream->parser, &bytes, &length, &offset)) == 0) {
        if ((uint64_t)archive_filter_bytes(stream->parser, 0) + length > stream->expanded_bytes)
            return fail_as_damaged(stream, "it ends within a file");
        if (spool_write(spool, content, (uint64_t)offset, bytes, length, stream->err) < 0)
            return -1;
    }
    return result == ARCHIVE_EOF ? 0
                                 : fail_as_damaged(stream, archive_error_string(stream->parser));
}

static int add_members(struct tar_stream *stream, struct rootfs *rootfs, struct spool *spool)
{
    struct archive_entry *entry;
    int result;

    while (is_usable(result = archive_read_next_header(stream->parser, &entry))) {
        bool has_content =
            archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry);
        struct content content;

        if ((has_content && spool_member(stream, spool, entry, &content) < 0) ||
            rootfs_add(rootfs, entry, has_content ? &content : NULL, stream->err) < 0)
            return -1;
        if (stream->checks.is_dense && spool->size_bytes > stream->expanded_bytes)
            return error_config(stream->err, "it has a sparse file, which no guest's init sends");
    }
    if (result != ARCHIVE_EOF)
        return fail_as_damaged(stream, archive_error_string(stream->parser));
    /* The padding counts towards the digest, and a compressed file's checksum is at its end. */
    if (read_rest(stream, UINT64_MAX) < 0)
        return -1;
    /* libarchive takes a tar that stops between two members for a whole one. */
    uint64_t end = (uint64_t)archive_read_header_position(stream->parser);
    if (!stream->checks.has_digest && end > 0 && end == stream->expanded_bytes)
        return fail_as_damaged(stream, "the mark at a tar file's end is missing");
    return 0;
}

int layer_add_tar(struct rootfs *rootfs, struct spool *spool, struct reader *tar,
                  struct layer_checks checks, struct error *err)
{
    struct tar_stream stream = {expander_open(read_stored, tar, err), .checks = checks, .err = err};

    if (!stream.expander)
        return -1;
    rootfs->layer++;
    int result = open_parser(&stream) < 0 ? -1 : add_members(&stream, rootfs, spool);
    archive_read_free(stream.parser);
    expander_close(stream.expander);
    return result;
}
