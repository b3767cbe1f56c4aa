#include "client/image/tool/squash.h"

#include "base/io.h"
#include "client/image/tool/program.h"

#include <archive.h>
#include <limits.h>
#include <sys/stat.h>

struct writer {
    const struct spool *spool;
    struct digest *digest;
    int fd;
    bool is_refused; /* The reader of `fd` has gone, and knows why. */
    struct archive *archive;
    struct archive_entry *entry;
    struct error *err;
};

static la_ssize_t write_stream(struct archive *archive, void *context, const void *bytes,
                               size_t length)
{
    struct writer *writer = context;

    (void)archive;
    if (writer->digest)
        digest_add(writer->digest, bytes, length);
    if (writer->fd >= 0 && write_full(writer->fd, bytes, length) < 0)
        writer->is_refused = true;
    return writer->is_refused ? -1 : (la_ssize_t)length;
}

static int cannot_write(struct writer *writer)
{
    const char *reason = archive_error_string(writer->archive);

    return error_host(writer->err, "cannot write the merged files: %s",
                      reason ? reason : "no room");
}

static void describe(const struct node *node, struct archive_entry *entry)
{
    const struct inode *inode = node->inode;
    char path[PATH_MAX];

    archive_entry_clear(entry);
    node_path(node, path);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, inode->mode);
    archive_entry_set_uid(entry, inode->uid);
    archive_entry_set_gid(entry, inode->gid);
    /* A late time goes in a pax record, which sqfstar 4.5 reads only if it has a fraction. */
    archive_entry_set_mtime(entry, inode->mtime_s, inode->mtime_s >= INT32_MAX ? 1 : 0);
    archive_entry_set_rdev(entry, inode->device);
    if (inode->first_name && inode->first_name != node) {
        node_path(inode->first_name, path);
        archive_entry_copy_hardlink(entry, path);
        return;
    }
    archive_entry_set_size(entry, (la_int64_t)inode->content.size_bytes);
    if (inode->target)
        archive_entry_copy_symlink(entry, inode->target);
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next)
        archive_entry_xattr_add_entry(entry, xattr->name, xattr->value, xattr->size_bytes);
}

static int write_node(const struct node *node, void *context)
{
    struct writer *writer = context;
    AUTO_READER struct reader reader;
    ssize_t got;

    reader.fd = -1;
    describe(node, writer->entry);
    if (archive_write_header(writer->archive, writer->entry) < ARCHIVE_WARN)
        return cannot_write(writer);
    if (node->inode->first_name != node)
        return 0;
    if (reader_open(&reader, writer->spool, &node->inode->content, writer->err) < 0)
        return -1;
    while ((got = reader_next(&reader, writer->err)) > 0) {
        if (archive_write_data(writer->archive, reader.chunk, (size_t)got) != got)
            return cannot_write(writer);
    }
    return (int)got;
}

static int write_archive(struct rootfs *rootfs, struct writer *writer)
{
    if (!writer->archive || !writer->entry)
        return error_host(writer->err, "%m");
    if (archive_write_set_format_pax_restricted(writer->archive) != ARCHIVE_OK ||
        archive_write_set_options(writer->archive, "hdrcharset=BINARY,xattrheader=LIBARCHIVE") !=
            0 ||
        archive_write_set_bytes_per_block(writer->archive, SPOOL_CHUNK_BYTES) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(writer->archive, 1) != ARCHIVE_OK ||
        archive_write_open(writer->archive, writer, NULL, write_stream, NULL) != ARCHIVE_OK)
        return cannot_write(writer);
    if (rootfs_walk(rootfs, write_node, writer) < 0)
        return -1;
    return archive_write_close(writer->archive) == ARCHIVE_OK ? 0 : cannot_write(writer);
}

static int write_tar(struct rootfs *rootfs, struct writer *writer)
{
    writer->archive = archive_write_new();
    writer->entry = archive_entry_new();
    int result = write_archive(rootfs, writer);
    if (result < 0 && writer->archive)
        archive_write_fail(writer->archive);
    archive_entry_free(writer->entry);
    archive_write_free(writer->archive);
    return result;
}

static int add_size(const struct node *node, void *total_bytes)
{
    if (node->inode->first_name == node)
        *(uint64_t *)total_bytes += node->inode->content.size_bytes;
    return 0;
}

int squash_root(struct rootfs *rootfs, const struct spool *spool, struct digest *digest,
                int image_fd, struct error *err)
{
    struct writer writer = {.spool = spool, .digest = digest, .fd = -1, .err = err};
    uint64_t total_bytes = 0;
    struct program sqfstar;
    struct error its_error;

    rootfs_walk(rootfs, add_size, &total_bytes);
    progress_begin(spool->progress, total_bytes, image_fd < 0 ? "hashing" : "writing the image");
    if (image_fd < 0)
        return write_tar(rootfs, &writer);

    /*
     * LZ4, since each guest expands what it reads. The top directory is not in the stream, as
     * sqfstar 4.5 would ignore it; a guest sees the top of its writable layer anyway.
     */
    const char *arguments[] = {
        "sqfstar",      "-comp",
        "lz4",          "-b",
        "64K",          "-mem",
        "256M",         "-quiet",
        "-no-progress", "-exit-on-error",
        "-mkfs-time",   "0",

        "-root-mode",   "755",
        "-root-uid",    "0",
        "-root-gid",    "0",
        "-force",       PROGRAM_OUTPUT,
        NULL,
    };
    if (program_start(&sqfstar, arguments, "squashfs-tools", image_fd, err) < 0)
        return -1;
    writer.fd = sqfstar.input;
    int result = write_tar(rootfs, &writer);
    if (program_finish(&sqfstar, &its_error) < 0 && (result == 0 || writer.is_refused)) {
        *err = its_error;
        return -1;
    }
    return result;
}
