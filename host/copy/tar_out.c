#include "base/io.h"
#include "host/copy/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* What the stream may take beyond the limit: the headers of the entries that do not count. */
#define HEADERS_FREE_BYTES ((uint64_t)TREE_FREE_ENTRIES * TREE_ENTRY_BYTES)

/* A name that the archive holds. */
struct tar_member {
    const struct tar_member *directory;
    const char *name;
    enum frame_type type;
};

struct packer {
    struct tree_reader reader;
    struct archive *archive;
    struct archive_entry *entry;
    int fd;
    uint64_t written_bytes;
    bool has_failed; /* The reader's `err` says why, and nothing more may be written. */
    void *members;   /* For tsearch(). */
    const struct tar_member *directories[TREE_DEPTH_MAX + 1]; /* Those that are open, by depth. */
    size_t path_lengths[TREE_DEPTH_MAX + 1];
    char path[PATH_MAX + TREE_DEPTH_MAX * (NAME_MAX + 1)];
    struct tree_xattr xattr;
    char zeros[FRAME_DATA_MAX_BYTES];
};

static int cannot_pack(struct packer *packer)
{
    const char *reason = archive_error_string(packer->archive);

    if (packer->has_failed)
        return -1;
    return error_host(packer->reader.err, "cannot put %s in the tar stream: %s",
                      packer->reader.trail.text, reason ? reason : "out of memory");
}

static int write_block(struct packer *packer, const void *bytes, size_t length)
{
    uint64_t max_bytes = packer->reader.target->max_bytes;

    /* Long paths make long headers, which the reader knows nothing of. */
    packer->written_bytes += length;
    if (packer->written_bytes - min_u64(packer->written_bytes, HEADERS_FREE_BYTES) > max_bytes)
        return tree_charge(&packer->reader, UINT64_MAX);
    if (write_full(packer->fd, bytes, length) < 0)
        return error_host(packer->reader.err, "cannot write the tar stream: %m");
    return 0;
}

static la_ssize_t take_block(struct archive *archive, void *context, const void *bytes,
                             size_t length)
{
    struct packer *packer = context;

    (void)archive;
    packer->has_failed = packer->has_failed || write_block(packer, bytes, length) < 0;
    return packer->has_failed ? -1 : (la_ssize_t)length;
}

static int compare_members(const void *first, const void *second)
{
    const struct tar_member *a = first, *b = second;

    if (a->directory != b->directory)
        return (uintptr_t)a->directory < (uintptr_t)b->directory ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* A name that came twice could be a link first, and then a way through that link. */
static int add_member(struct packer *packer, const char *name)
{
    struct tree_reader *reader = &packer->reader;
    size_t name_bytes = strlen(name) + 1;
    struct tar_member *member = malloc(sizeof(*member) + name_bytes);

    if (!member)
        return cannot_pack(packer);
    *member = (struct tar_member){reader->depth > 0 ? packer->directories[reader->depth - 1] : NULL,
                                  memcpy(member + 1, name, name_bytes), reader->node.type};

    struct tar_member **kept = tsearch(member, &packer->members, compare_members);
    if (!kept || *kept != member) {
        free(member);
        return kept ? tree_malformed(reader, "a name comes twice") : cannot_pack(packer);
    }
    packer->directories[reader->depth] = member;

    size_t start = reader->depth > 0 ? packer->path_lengths[reader->depth - 1] : 0;
    if (start > 0)
        packer->path[start++] = '/';
    memcpy(packer->path + start, name, name_bytes);
    packer->path_lengths[reader->depth] = start + name_bytes - 1;
    return 0;
}

static int set_hard_link(struct packer *packer)
{
    const char *target = packer->reader.node.target;
    const struct tar_member *member = packer->directories[0];
    char path[2 * PATH_MAX];

    memccpy(path, target, '\0', PATH_MAX);
    for (char *rest = path; member && rest;) {
        struct tar_member wanted = {member, strsep(&rest, "/")};
        struct tar_member **found = tfind(&wanted, &packer->members, compare_members);

        member = found ? *found : NULL;
    }
    if (!member || member->type != FRAME_FILE)
        return tree_malformed(&packer->reader, "a hard link names no file of this copy");
    snprintf(path, sizeof(path), "%s/%s", packer->reader.target->name, target);
    archive_entry_copy_hardlink(packer->entry, path);
    return 0;
}

static int add_xattrs(struct packer *packer)
{
    struct tree_xattr *xattr = &packer->xattr;
    int result;

    for (xattr->field = NULL; (result = tree_read_xattr(&packer->reader, xattr)) == 1;)
        archive_entry_xattr_add_entry(packer->entry, xattr->name, xattr->value, xattr->length);
    return result;
}

static int describe(struct packer *packer)
{
    const struct tree_node *node = &packer->reader.node;
    struct archive_entry *entry = archive_entry_clear(packer->entry);

    archive_entry_copy_pathname(entry, packer->path);
    archive_entry_set_mode(entry, (node->type == FRAME_DIRECTORY ? S_IFDIR : S_IFREG) | node->mode);
    archive_entry_set_size(entry, (la_int64_t)node->size_bytes);
    if (node->mtime.tv_nsec != UTIME_OMIT)
        archive_entry_set_mtime(entry, node->mtime.tv_sec, node->mtime.tv_nsec);
    if (node->type == FRAME_HARD_LINK)
        return set_hard_link(packer);
    if (node->type != FRAME_SYMLINK)
        return add_xattrs(packer);
    archive_entry_set_filetype(entry, AE_IFLNK);
    archive_entry_copy_symlink(entry, node->target);
    return 0;
}

/* Holes are written as zeros, since a header would have to list them all beforehand. */
static int pack_content(struct packer *packer)
{
    const void *bytes;
    uint64_t length;
    int result;

    while ((result = tree_read_content(&packer->reader, &bytes, &length)) == 1) {
        for (uint64_t done = 0; done < length; done += sizeof(packer->zeros)) {
            size_t part = min_u64(length - done, sizeof(packer->zeros));

            if (archive_write_data(packer->archive, bytes ? bytes : packer->zeros, part) < 0)
                return cannot_pack(packer);
        }
    }
    return result;
}

static int pack_node(struct packer *packer)
{
    struct tree_reader *reader = &packer->reader;
    const char *name = reader->depth > 0 ? reader->node.name : reader->target->name;

    if (strcmp(name, ".") == 0 && reader->node.type != FRAME_DIRECTORY)
        return tree_malformed(reader, "a file came in place of a directory");
    if (add_member(packer, name) < 0 || describe(packer) < 0)
        return -1;
    /* A name that is not UTF-8 gets a warning, and is stored as the bytes that it is. */
    if (archive_write_header(packer->archive, packer->entry) < ARCHIVE_WARN)
        return cannot_pack(packer);
    return pack_content(packer);
}

static int pack_all(struct packer *packer)
{
    int result;

    if (!packer->archive || !packer->entry)
        return error_host(packer->reader.err, "out of memory");
    /* GNU tar warns of the other kind of header that libarchive would write for an attribute. */
    if (archive_write_set_format_pax(packer->archive) != ARCHIVE_OK ||
        archive_write_set_options(packer->archive, "xattrheader=SCHILY") != ARCHIVE_OK ||
        archive_write_open(packer->archive, packer, NULL, take_block, NULL) != ARCHIVE_OK)
        return cannot_pack(packer);
    while ((result = tree_read_node(&packer->reader)) == 1) {
        if (packer->reader.node.type != FRAME_LEAVE && pack_node(packer) < 0)
            return -1;
    }
    if (result < 0)
        return -1;
    return archive_write_close(packer->archive) != ARCHIVE_OK ? cannot_pack(packer) : 0;
}

int copy_tar_from_guest(struct wire_link *link, const struct copy_request *request,
                        struct copy_totals *totals, struct error *err)
{
    AUTO_FREE struct packer *packer = calloc(1, sizeof(*packer));
    struct tree_target target;
    char name[PATH_MAX];

    if (!packer)
        return error_host(err, "out of memory");
    if (copy_begin_get(link, request, &target, name, err) < 0)
        return -1;
    *totals = (struct copy_totals){0};
    packer->reader = (struct tree_reader){link, &target, totals, err};
    tree_trail_set(&packer->reader.trail, 0, request->source);
    packer->fd = request->tar_fd;
    packer->archive = archive_write_new();
    packer->entry = archive_entry_new();

    int result = pack_all(packer);
    if (result < 0)
        wire_make_printable(err);
    /* Or closing would fill a cut file up with zeros, and end the archive as if it were whole. */
    packer->has_failed = true;
    archive_write_close(packer->archive);
    archive_write_free(packer->archive);
    archive_entry_free(packer->entry);
    tdestroy(packer->members, free);
    return result;
}
