#include "client/image/tool/layer.h"

#include <archive.h>
#include <string.h>

/* Two readers in a row, so that the digest can be taken between them. */
struct tar_stream {
    struct reader reader;
    struct archive *expander;
    struct archive *parser;
    struct digest *digest;
    uint64_t expanded_bytes;
    bool is_empty;
    bool has_failed; /* `err` has a better reason than libarchive's. */
    struct error *err;
};

static const char *reason_of(struct archive *archive)
{
    const char *reason = archive_error_string(archive);

    return reason ? reason : "it is truncated or damaged";
}

/* Names stay the bytes that they are, which libarchive warns of if they are not ASCII. */
static bool is_usable(int result)
{
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

static int stream_failed(struct tar_stream *stream, struct archive *archive)
{
    if (!stream->has_failed)
        error_set(stream->err, ERROR_CONFIG, "%s", reason_of(archive));
    stream->has_failed = true;
    return -1;
}

static la_ssize_t read_stored(struct archive *archive, void *context, const void **bytes)
{
    struct tar_stream *stream = context;
    ssize_t got = reader_next(&stream->reader, stream->err);

    (void)archive;
    *bytes = stream->reader.chunk;
    stream->has_failed |= got < 0;
    return got;
}

static la_ssize_t read_expanded(struct archive *archive, void *context, const void **bytes)
{
    struct tar_stream *stream = context;
    size_t length = 0;
    la_int64_t offset;

    (void)archive;
    int result = stream->is_empty
                     ? ARCHIVE_EOF
                     : archive_read_data_block(stream->expander, bytes, &length, &offset);
    if (result == ARCHIVE_EOF) {
        stream->is_empty = true;
        return 0;
    }
    if (result != ARCHIVE_OK)
        return stream_failed(stream, stream->expander);
    stream->expanded_bytes += length;
    if (stream->expanded_bytes > SPOOL_MAX_BYTES) {
        stream->has_failed = true;
        return error_config(stream->err, "it expands past the limit of %u GiB",
                            (unsigned)(SPOOL_MAX_BYTES / GIB));
    }
    if (stream->digest)
        digest_add(stream->digest, *bytes, length);
    return (la_ssize_t)length;
}

static int open_stream(struct tar_stream *stream)
{
    struct archive_entry *entry;

    if (!stream->expander || !stream->parser)
        return error_host(stream->err, "%m");
    archive_read_support_filter_gzip(stream->expander);
    archive_read_support_filter_bzip2(stream->expander);
    archive_read_support_filter_xz(stream->expander);
    archive_read_support_filter_zstd(stream->expander);
    archive_read_support_filter_lz4(stream->expander);
    archive_read_support_format_raw(stream->expander);
    archive_read_support_format_empty(stream->expander);
    archive_read_support_format_tar(stream->parser);
    archive_read_support_format_empty(stream->parser);

    if (archive_read_open(stream->expander, stream, NULL, read_stored, NULL) != ARCHIVE_OK)
        return stream_failed(stream, stream->expander);
    int result = archive_read_next_header(stream->expander, &entry);
    stream->is_empty = result == ARCHIVE_EOF;
    if (!stream->is_empty && !is_usable(result))
        return stream_failed(stream, stream->expander);
    if (archive_read_open(stream->parser, stream, NULL, read_expanded, NULL) == ARCHIVE_OK)
        return 0;
    if (stream->has_failed)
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
        if (spool_write(spool, content, (uint64_t)offset, bytes, length, stream->err) < 0)
            return -1;
    }
    return result == ARCHIVE_EOF ? 0 : stream_failed(stream, stream->parser);
}

static int add_members(struct tar_stream *stream, struct rootfs *rootfs, struct spool *spool)
{
    struct archive_entry *entry;
    const void *rest;
    la_ssize_t got;
    int result;

    while (is_usable(result = archive_read_next_header(stream->parser, &entry))) {
        bool has_content =
            archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry);
        struct content content;

        if ((has_content && spool_member(stream, spool, entry, &content) < 0) ||
            rootfs_add(rootfs, entry, has_content ? &content : NULL, stream->err) < 0)
            return -1;
    }
    if (result != ARCHIVE_EOF)
        return stream_failed(stream, stream->parser);
    /* The padding counts towards the digest, and a compressed file's check is at its end. */
    while ((got = read_expanded(NULL, stream, &rest)) > 0)
        continue;
    return (int)got;
}

int layer_add_tar(struct rootfs *rootfs, struct spool *spool, const struct content *tar,
                  struct digest *digest, struct error *err)
{
    struct tar_stream stream = {.digest = digest, .err = err};

    if (reader_open(&stream.reader, spool, tar, err) < 0)
        return -1;
    stream.expander = archive_read_new();
    stream.parser = archive_read_new();
    rootfs->layer++;
    int result = open_stream(&stream) < 0 ? -1 : add_members(&stream, rootfs, spool);
    archive_read_free(stream.parser);
    archive_read_free(stream.expander);
    reader_close(&stream.reader);
    return result;
}

void fingerprint_add(struct fingerprint *fingerprint, const struct stat *status)
{
    const struct timespec *change = &status->st_ctim;
    const struct timespec *last = &fingerprint->last_change;
    uint64_t facts[] = {
        status->st_dev,
        status->st_ino,
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec,
        (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)change->tv_sec,
        (uint64_t)change->tv_nsec,
    };

    digest_add(&fingerprint->digest, facts, sizeof(facts));
    if (change->tv_sec > last->tv_sec ||
        (change->tv_sec == last->tv_sec && change->tv_nsec > last->tv_nsec))
        fingerprint->last_change = *change;
}

static int add_disk_entry(struct rootfs *rootfs, struct archive_entry *entry, size_t prefix_length,
                          struct archive_entry_linkresolver *links, struct error *err)
{
    AUTO_FREE char *path = strdup(archive_entry_pathname(entry));
    struct content content = {.path = path, .size_bytes = (uint64_t)archive_entry_size(entry)};
    bool is_file = archive_entry_filetype(entry) == AE_IFREG;
    struct archive_entry *unused;

    if (!path)
        return error_host(err, "%m");
    archive_entry_copy_pathname(entry, path + min_u64(prefix_length, strlen(path)));
    if (archive_entry_uid(entry) == geteuid())
        archive_entry_set_uid(entry, 0);
    if (archive_entry_gid(entry) == getegid())
        archive_entry_set_gid(entry, 0);
    if (is_file)
        archive_entry_linkify(links, &entry, &unused);
    return rootfs_add(rootfs, entry, is_file ? &content : NULL, err);
}

static int add_disk_entries(struct rootfs *rootfs, struct archive *disk, const char *path,
                            struct archive_entry_linkresolver *links,
                            struct fingerprint *fingerprint, struct error *err)
{
    struct archive_entry *entry;
    int result = archive_read_disk_open(disk, path);

    while (is_usable(result) && is_usable(result = archive_read_next_header(disk, &entry))) {
        const char *name = archive_entry_pathname(entry);

        digest_add(&fingerprint->digest, name, strlen(name) + 1);
        fingerprint_add(fingerprint, archive_entry_stat(entry));
        if (add_disk_entry(rootfs, entry, strlen(path), links, err) < 0)
            return -1;
        archive_read_disk_descend(disk);
    }
    if (result == ARCHIVE_EOF)
        return 0;
    errno = archive_errno(disk);
    return error_config(err, "%s: %m", reason_of(disk));
}

int layer_add_directory(struct rootfs *rootfs, const char *path, struct fingerprint *fingerprint,
                        struct error *err)
{
    AUTO_FREE char *real_path = realpath(path, NULL);
    struct archive *disk = archive_read_disk_new();
    struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
    int result = -1;

    if (real_path && disk && links) {
        archive_read_disk_set_behavior(
            disk, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS | ARCHIVE_READDISK_NO_ACL |
                      ARCHIVE_READDISK_NO_FFLAGS | ARCHIVE_READDISK_NO_SPARSE);
        archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR);
        result = add_disk_entries(rootfs, disk, real_path, links, fingerprint, err);
    } else {
        error_set(err, ERROR_HOST, "%m");
    }
    archive_entry_linkresolver_free(links);
    archive_read_free(disk);
    return result;
}
