#include "host/image/tool/expander.h"

#include <archive.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define GZIP_MAGIC "\x1f\x8b"
/* Added to zlib's window size, it asks for gzip's header and checksum. */
#define GZIP_WRAPPER 16
#define CHUNK_BYTES  (64 * KIB)

/* libarchive does not verify gzip's checksum, so zlib comes first, and libarchive does the rest. */
struct expander {
    expander_source *source;
    void *context;
    struct error *err;
    z_stream input; /* Its next_in and avail_in serve for any stream. */
    bool is_gzip;
    bool is_between_members;
    struct archive *archive;
    bool has_ended;
    bool has_failed; /* `err` has a better reason than libarchive's. */
    uint8_t chunk[CHUNK_BYTES];
};

static int fail_as_damaged(struct expander *expander, const char *reason)
{
    if (!expander->has_failed)
        error_set(expander->err, ERROR_CONFIG, "it is cut short or damaged (%s): " DAMAGE_CURE,
                  reason ?: "its compressed data ends too soon");
    expander->has_failed = true;
    return -1;
}

/* Returns how much input is at hand, which is none only at the end. */
static ssize_t fill_input(struct expander *expander)
{
    const void *bytes = NULL;

    if (expander->input.avail_in > 0)
        return expander->input.avail_in;
    ssize_t got = expander->source(expander->context, &bytes, expander->err);
    expander->has_failed |= got < 0;
    expander->input.next_in = bytes;
    expander->input.avail_in = got < 0 ? 0 : (uInt)got;
    return got;
}

static ssize_t read_gzip(struct expander *expander)
{
    z_stream *stream = &expander->input;

    stream->next_out = expander->chunk;
    stream->avail_out = sizeof(expander->chunk);
    while (stream->avail_out > 0) {
        ssize_t available = fill_input(expander);

        if (available < 0)
            return -1;
        if (expander->is_between_members) {
            /* What follows a member and is not another is padding. */
            if (available == 0 || stream->next_in[0] != (uint8_t)GZIP_MAGIC[0])
                break;
            inflateReset(stream);
        }
        int result = inflate(stream, Z_NO_FLUSH);
        expander->is_between_members = result == Z_STREAM_END;
        if (result != Z_OK && result != Z_STREAM_END)
            return fail_as_damaged(expander, stream->msg);
    }
    return stream->next_out - expander->chunk;
}

static la_ssize_t feed_archive(struct archive *archive, void *context, const void **bytes)
{
    struct expander *expander = context;

    (void)archive;
    if (expander->has_failed)
        return -1;
    if (expander->is_gzip) {
        *bytes = expander->chunk;
        return read_gzip(expander);
    }
    ssize_t got = fill_input(expander);
    *bytes = expander->input.next_in;
    expander->input.avail_in = 0;
    return got;
}

static int start(struct expander *expander)
{
    struct archive *archive = expander->archive = archive_read_new();
    ssize_t available = fill_input(expander);
    struct archive_entry *entry;

    if (available < 0)
        return -1;
    expander->is_gzip = (size_t)available >= strlen(GZIP_MAGIC) &&
                        memcmp(expander->input.next_in, GZIP_MAGIC, strlen(GZIP_MAGIC)) == 0;
    if (!archive ||
        (expander->is_gzip && inflateInit2(&expander->input, GZIP_WRAPPER + MAX_WBITS) != Z_OK))
        return error_host(expander->err, "out of memory");
    archive_read_support_filter_gzip(archive); /* For what was compressed twice. */
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_lz4(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);

    int result = archive_read_open(archive, expander, NULL, feed_archive, NULL);
    if (result == ARCHIVE_OK)
        result = archive_read_next_header(archive, &entry);
    expander->has_ended = result == ARCHIVE_EOF;
    if (result < ARCHIVE_WARN || expander->has_failed)
        return fail_as_damaged(expander, archive_error_string(archive));
    return 0;
}

struct expander *expander_open(expander_source *source, void *context, struct error *err)
{
    struct expander *expander = calloc(1, sizeof(*expander));

    if (!expander) {
        error_set(err, ERROR_HOST, "%m");
        return NULL;
    }
    expander->source = source;
    expander->context = context;
    expander->err = err;
    if (start(expander) == 0)
        return expander;
    expander_close(expander);
    return NULL;
}

ssize_t expander_next(struct expander *expander, const void **bytes)
{
    size_t length = 0;
    la_int64_t offset;
    int result = expander->has_ended
                     ? ARCHIVE_EOF
                     : archive_read_data_block(expander->archive, bytes, &length, &offset);

    expander->has_ended = result == ARCHIVE_EOF;
    if (expander->has_failed || (result != ARCHIVE_OK && result != ARCHIVE_EOF))
        return fail_as_damaged(expander, archive_error_string(expander->archive));
    return expander->has_ended ? 0 : (ssize_t)length;
}

void expander_close(struct expander *expander)
{
    if (!expander)
        return;
    archive_read_free(expander->archive);
    if (expander->is_gzip)
        inflateEnd(&expander->input);
    free(expander);
}
