#include "base/io.h"
#include "host/copy/tar.h"
#include "host/image/tool/expander.h"

#include <archive.h>
#include <archive_entry.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#define IMPLIED_MODE 0755

struct tar_unpacker {
    struct tree_writer writer;
    int fd;
    struct expander *expander;
    bool has_failed; /* The expander has, and the writer's `err` says why. */
    struct archive *archive;
    struct archive_entry *entry; /* NULL after the last. */
    /* These paths start at the destination, and have no empty, "." or ".." component. */
    char path[PATH_MAX];      /* The entry's. */
    char directory[PATH_MAX]; /* The one that the guest has open. */
    void *symlinks;           /* Those that the archive has made, for tsearch(). */
    char chunk[FRAME_DATA_MAX_BYTES];
};

static int cannot_read(struct tar_unpacker *unpacker)
{
    const char *reason = archive_error_string(unpacker->archive);

    if (unpacker->has_failed)
        return error_prefix(unpacker->writer.err, "cannot read the tar stream");
    return error_config(unpacker->writer.err, "cannot read the tar stream: %s",
                        reason ? reason : "it is cut short or damaged");
}

static ssize_t read_stored(void *context, const void **bytes, struct error *err)
{
    struct tar_unpacker *unpacker = context;
    ssize_t got = read_full(unpacker->fd, unpacker->chunk, sizeof(unpacker->chunk));

    *bytes = unpacker->chunk;
    return got < 0 ? error_host(err, "%m") : got;
}

static la_ssize_t read_expanded(struct archive *archive, void *context, const void **bytes)
{
    struct tar_unpacker *unpacker = context;
    ssize_t got = expander_next(unpacker->expander, bytes);

    (void)archive;
    unpacker->has_failed |= got < 0;
    return got;
}

/* A compressed stream's checksum comes last, and its producer may still be writing padding. */
static int read_to_end(struct tar_unpacker *unpacker)
{
    const void *rest;

    if (archive_filter_bytes(unpacker->archive, 0) <=
        archive_read_header_position(unpacker->archive))
        return error_config(unpacker->writer.err,
                            "the tar stream has no end marker, so it was cut short");
    while (!unpacker->has_failed && read_expanded(NULL, unpacker, &rest) > 0)
        continue;
    return unpacker->has_failed ? cannot_read(unpacker) : 0;
}

static int refuse(struct tar_unpacker *unpacker, const char *why)
{
    return error_config(unpacker->writer.err, "cannot unpack %.255s from the tar stream: %s",
                        archive_entry_pathname(unpacker->entry), why);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool is_symlink(const struct tar_unpacker *unpacker, const char *path)
{
    return tfind(path, &unpacker->symlinks, compare_paths) != NULL;
}

static int remember_symlink(struct tar_unpacker *unpacker)
{
    if (is_symlink(unpacker, unpacker->path))
        return 0;
    char *path = strdup(unpacker->path);
    if (path && tsearch(path, &unpacker->symlinks, compare_paths))
        return 0;
    free(path);
    return refuse(unpacker, "out of memory");
}

/* A leading "/" is dropped, as tar drops it. */
static int clean_path(struct tar_unpacker *unpacker, const char *given, char path[PATH_MAX])
{
    size_t used = 0;

    path[0] = '\0';
    for (size_t length; *(given += strspn(given, "/")); given += length) {
        length = strcspn(given, "/");
        if (length == 1 && given[0] == '.')
            continue;
        if (length == 2 && strncmp(given, "..", 2) == 0)
            return refuse(unpacker, "\"..\" could lead out of the destination");
        if (length > NAME_MAX || used + 1 + length >= PATH_MAX)
            return refuse(unpacker, "a name is too long");
        if (is_symlink(unpacker, path))
            return refuse(unpacker, "its way leads through a symbolic link of the archive's own");
        if (used > 0)
            path[used++] = '/';
        memcpy(path + used, given, length);
        used += length;
        path[used] = '\0';
    }
    return 0;
}

static int next_entry(struct tar_unpacker *unpacker)
{
    /* Names stay the bytes that they are, which libarchive warns of if they are not ASCII. */
    int result = archive_read_next_header(unpacker->archive, &unpacker->entry);

    if (result == ARCHIVE_EOF) {
        unpacker->entry = NULL;
        return read_to_end(unpacker);
    }
    if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) ||
        !archive_entry_pathname(unpacker->entry))
        return cannot_read(unpacker);
    return clean_path(unpacker, archive_entry_pathname(unpacker->entry), unpacker->path);
}

static int write_entry_node(struct tar_unpacker *unpacker, struct tree_node node)
{
    struct archive_entry *entry = unpacker->entry;
    const char *name;
    const void *value;
    size_t length;

    node.mode = archive_entry_perm(entry);
    node.mtime = (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    node.atime = (struct timespec){archive_entry_atime(entry), archive_entry_atime_nsec(entry)};
    if (!archive_entry_atime_is_set(entry))
        node.atime.tv_nsec = UTIME_OMIT;
    if (tree_write_node(&unpacker->writer, &node) < 0)
        return -1;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &length) == ARCHIVE_OK)
        tree_write_xattr(&unpacker->writer, name, value, length);
    return 0;
}

static int enter_implied(struct tar_unpacker *unpacker, const char *name)
{
    struct tree_node node = {FRAME_DIRECTORY, name, .mode = IMPLIED_MODE,
                             .atime.tv_nsec = UTIME_OMIT, .is_implied = true};

    clock_gettime(CLOCK_REALTIME, &node.mtime);
    return tree_write_node(&unpacker->writer, &node);
}

static int leave(struct tar_unpacker *unpacker)
{
    char *slash = strrchr(unpacker->directory, '/');

    *(slash ? slash : unpacker->directory) = '\0';
    return tree_write_node(&unpacker->writer, &(struct tree_node){FRAME_LEAVE});
}

/*
 * An archive may be in any order, and need not list its directories. Takes the guest to the
 * directory that holds the entry, and returns the entry's own name.
 */
static const char *go_to_entry(struct tar_unpacker *unpacker)
{
    const char *path = unpacker->path;
    char *directory = unpacker->directory;
    size_t length;

    while ((length = strlen(directory)) > 0 &&
           (strncmp(path, directory, length) != 0 || path[length] != '/')) {
        if (leave(unpacker) < 0)
            return NULL;
    }
    const char *name = path + length + (length > 0);
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        memcpy(directory, path, (size_t)(slash - path));
        directory[slash - path] = '\0';
        if (enter_implied(unpacker, directory + (name - path)) < 0)
            return NULL;
    }
    return name;
}

static int unpack_file(struct tar_unpacker *unpacker, const char *name)
{
    uint64_t size_bytes = (uint64_t)archive_entry_size(unpacker->entry), done = 0;
    const void *bytes;
    la_int64_t offset;
    size_t length;
    int result;

    if (write_entry_node(unpacker, (struct tree_node){FRAME_FILE, name, .size_bytes = size_bytes}) <
        0)
        return -1;
    while ((result = archive_read_data_block(unpacker->archive, &bytes, &length, &offset)) ==
           ARCHIVE_OK) {
        if ((uint64_t)offset < done || !range_fits((uint64_t)offset, length, size_bytes))
            return refuse(unpacker, "its content does not match its size");
        if (tree_write_hole(&unpacker->writer, (uint64_t)offset - done) < 0 ||
            tree_write_data(&unpacker->writer, bytes, length) < 0)
            return -1;
        done = (uint64_t)offset + length;
    }
    if (result != ARCHIVE_EOF)
        return cannot_read(unpacker);
    return tree_write_hole(&unpacker->writer, size_bytes - done);
}

static int unpack_hard_link(struct tar_unpacker *unpacker, const char *name)
{
    char target[PATH_MAX];

    if (!unpacker->writer.is_level_2)
        return refuse(unpacker, "it is a hard link, and the guest is of an earlier release that "
                                "cannot make those; pack with `tar --hard-dereference`, or use a "
                                "newly booted guest");
    if (clean_path(unpacker, archive_entry_hardlink(unpacker->entry), target) < 0 ||
        (is_symlink(unpacker, target) && remember_symlink(unpacker) < 0))
        return -1;
    return write_entry_node(unpacker, (struct tree_node){FRAME_HARD_LINK, name, target});
}

static int unpack_symlink(struct tar_unpacker *unpacker, const char *name)
{
    const char *target = archive_entry_symlink(unpacker->entry);

    if (!target || !*target || strlen(target) >= PATH_MAX)
        return refuse(unpacker, "its target is empty or too long");
    if (remember_symlink(unpacker) < 0)
        return -1;
    return write_entry_node(unpacker, (struct tree_node){FRAME_SYMLINK, name, target});
}

static int unpack_directory(struct tar_unpacker *unpacker, const char *name)
{
    if (is_symlink(unpacker, unpacker->path))
        return refuse(unpacker, "the archive has made a symbolic link of that name");
    memcpy(unpacker->directory, unpacker->path, strlen(unpacker->path) + 1);
    return write_entry_node(unpacker, (struct tree_node){FRAME_DIRECTORY, name});
}

static int unpack_entry(struct tar_unpacker *unpacker)
{
    mode_t type = archive_entry_filetype(unpacker->entry);

    if (!*unpacker->path)
        return type == AE_IFDIR ? 0 : refuse(unpacker, "it has no name");
    const char *name = go_to_entry(unpacker);
    if (!name)
        return -1;
    if (archive_entry_hardlink(unpacker->entry))
        return unpack_hard_link(unpacker, name);
    if (type == AE_IFREG)
        return unpack_file(unpacker, name);
    if (type == AE_IFLNK)
        return unpack_symlink(unpacker, name);
    if (type == AE_IFDIR)
        return unpack_directory(unpacker, name);
    if (type == AE_IFIFO && unpacker->writer.is_level_2)
        return write_entry_node(unpacker, (struct tree_node){FRAME_FIFO, name});
    unpacker->writer.totals->skipped++;
    return 0;
}

static int unpack_all(struct tar_unpacker *unpacker, const struct copy_request *request)
{
    struct tree_writer *writer = &unpacker->writer;

    unpacker->expander = expander_open(read_stored, unpacker, writer->err);
    if (!unpacker->expander)
        return error_prefix(writer->err, "cannot read the tar stream");
    if (archive_read_support_format_tar(unpacker->archive) != ARCHIVE_OK ||
        archive_read_open(unpacker->archive, unpacker, NULL, read_expanded, NULL) != ARCHIVE_OK)
        return cannot_read(unpacker);
    if (next_entry(unpacker) < 0 ||
        copy_begin_put(writer->link, request, ".", &writer->is_level_2, writer->err) < 0)
        return -1;
    /* A first entry "./" describes the destination itself. */
    if ((unpacker->entry && !*unpacker->path ? unpack_directory(unpacker, ".")
                                             : enter_implied(unpacker, ".")) < 0)
        return -1;
    while (unpacker->entry) {
        if (unpack_entry(unpacker) < 0 || next_entry(unpacker) < 0)
            return -1;
    }
    while (*unpacker->directory) {
        if (leave(unpacker) < 0)
            return -1;
    }
    if (leave(unpacker) < 0 || tree_write_end(writer) < 0)
        return -1;
    return copy_finish_put(writer->link, writer->err);
}

int copy_tar_to_guest(struct wire_link *link, const struct copy_request *request,
                      struct copy_totals *totals, struct error *err)
{
    AUTO_FREE struct tar_unpacker *unpacker = calloc(1, sizeof(*unpacker));

    if (!unpacker || !(unpacker->archive = archive_read_new()))
        return error_host(err, "out of memory");
    *totals = (struct copy_totals){0};
    unpacker->writer = (struct tree_writer){link, false, totals, err};
    unpacker->fd = request->tar_fd;

    int result = unpack_all(unpacker, request);
    archive_read_free(unpacker->archive);
    expander_close(unpacker->expander);
    tdestroy(unpacker->symlinks, free);
    wire_buffer_free(&unpacker->writer.frames);
    return result;
}
