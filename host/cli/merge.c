/* `thimble merge`: a snapshot and its diffs become one that needs no other. They stay as they are.
 */
#include "base/snapshot_file.h"
#include "host/cli/flags.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/keeper/manifest.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define COPY_BYTES (64 * KIB)

struct merge {
    char **parts; /* The base, then the diffs. */
    size_t part_count;
    int staging_fd;
};

static int create_file(const struct merge *merge, const char *name)
{
    return openat(merge->staging_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
}

static int read_header(const char *part, struct snapshot_header *header, struct error *err)
{
    struct snapshot_file file;
    char path[PATH_MAX];

    if (path_format(path, err, "%s/" SNAPSHOT_STATE_NAME, part) < 0 ||
        snapshot_file_read(&file, path, err) < 0)
        return -1;
    *header = file.header;
    free(file.body.data);
    return 0;
}

static int check_order(const struct merge *merge, struct error *err)
{
    struct snapshot_header earlier, later;

    if (read_header(merge->parts[0], &earlier, err) < 0)
        return -1;
    for (size_t i = 1; i < merge->part_count; i++, earlier = later) {
        if (read_header(merge->parts[i], &later, err) < 0)
            return -1;
        if (memcmp(later.base_id, earlier.id, SNAPSHOT_ID_BYTES) != 0)
            return error_config(
                err,
                "%s is not the diff that follows %s; name a full snapshot, and then "
                "every diff since, in order",
                merge->parts[i], merge->parts[i - 1]);
    }
    return 0;
}

/* The check after each part names the one that is damaged, or a base that is itself a diff. */
static int add_memory(const struct merge *merge, size_t index, int memory_fd, struct error *err)
{
    const char *part = merge->parts[index];
    struct snapshot_header header;
    char buffer[COPY_BYTES];
    char path[PATH_MAX];
    struct stat status;

    if (read_header(part, &header, err) < 0 ||
        path_format(path, err, "%s/" SNAPSHOT_MEMORY_NAME, part) < 0)
        return -1;
    AUTO_CLOSE int fd = open_regular(AT_FDCWD, path, err);
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size != header.memory_bytes)
        return snapshot_check_memory(&header, fd, path, err);
    if ((index == 0 ? clone_file(fd, memory_fd)
                    : snapshot_overlay(fd, memory_fd, buffer, sizeof(buffer))) < 0)
        return error_host(err, "cannot copy %s: %m", path);
    if (index > 0 && !snapshot_witness_holds(&header.inherited, memory_fd))
        return error_config(
            err, "%s has lost its holes; copy a diff only with tools that keep them", path);
    return snapshot_check_memory(&header, memory_fd, path, err);
}

static int merge_memory(const struct merge *merge, struct error *err)
{
    AUTO_CLOSE int fd = create_file(merge, SNAPSHOT_MEMORY_NAME);

    for (size_t i = 0; fd >= 0 && i < merge->part_count; i++) {
        if (add_memory(merge, i, fd, err) < 0)
            return -1;
    }
    return fd < 0 || fsync(fd) < 0 ? error_host(err, "cannot write the memory: %m") : 0;
}

/* Keys that this release does not know are kept. */
static int write_full_manifest(int from_fd, int to_fd)
{
    json_auto_t *manifest = json_loadfd(from_fd, 0, NULL);

    errno = EBADMSG;
    if (json_object_set_new(manifest, "diff", json_false()) < 0)
        return -1;
    return json_dumpfd(manifest, to_fd, JSON_INDENT(2));
}

/* A snapshot's files never change, so two may share them. */
static int take_file(const struct merge *merge, int part_fd, const char *name, struct error *err)
{
    AUTO_CLOSE int from_fd = open_regular(part_fd, name, err);
    bool is_manifest = strcmp(name, MANIFEST_NAME) == 0;

    if (from_fd < 0)
        return -1;
    if (!is_manifest && linkat(part_fd, name, merge->staging_fd, name, 0) == 0)
        return 0;
    AUTO_CLOSE int fd = create_file(merge, name);
    if (fd < 0 || (is_manifest ? write_full_manifest : clone_file)(from_fd, fd) < 0 ||
        fsync(fd) < 0)
        return error_host(err, "cannot copy %s: %m", name);
    return 0;
}

/* All but its memory is whole in each diff. */
static int take_other_files(const struct merge *merge, struct error *err)
{
    const char *last = merge->parts[merge->part_count - 1];
    DIR *listing = opendir(last);
    int result = 0;

    if (!listing)
        return error_config(err, "cannot read %s: %m", last);
    for (const char *name; result == 0 && (name = next_entry(listing));) {
        if (strcmp(name, SNAPSHOT_MEMORY_NAME) != 0)
            result = take_file(merge, dirfd(listing), name, err);
    }
    closedir(listing);
    return result < 0 ? error_prefix(err, "%s", last) : 0;
}

static int build_and_publish(struct merge *merge, const char *staging, const char *target,
                             struct error *err)
{
    AUTO_CLOSE int staging_fd = open_directory(AT_FDCWD, staging);
    AUTO_CLOSE int parent_fd = open_directory(staging_fd, "..");

    merge->staging_fd = staging_fd;
    if (merge_memory(merge, err) < 0 || take_other_files(merge, err) < 0)
        return -1;
    if (fsync(staging_fd) < 0 || rename(staging, target) < 0 || fsync(parent_fd) < 0)
        return error_host(err, "cannot put %s in place: %m", target);
    return 0;
}

static bool is_taken(const char *target)
{
    DIR *listing = opendir(target);
    bool has_content = listing ? next_entry(listing) != NULL : errno != ENOENT;

    if (listing)
        closedir(listing);
    return has_content;
}

static int merge_into(struct merge *merge, char *target, struct error *err)
{
    char staging[PATH_MAX];

    for (size_t length = strlen(target); length > 1 && target[length - 1] == '/';)
        target[--length] = '\0';
    if (is_taken(target))
        return error_config(err, "%s exists; name a new directory last, for the result", target);
    if (check_order(merge, err) < 0 || path_format(staging, err, "%s.partial-XXXXXX", target) < 0)
        return -1;
    if (!mkdtemp(staging))
        return error_config(err, "cannot write beside %s: %m", target);
    int result = build_and_publish(merge, staging, target, err);
    remove_tree(AT_FDCWD, staging);
    return result;
}

int command_merge(int argc, char **argv)
{
    static const struct syntax syntax = {
        "BASE DIFF... DIR", "Merge a snapshot and its diffs, in order, into a new snapshot in DIR.",
        .least = 3, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;
    struct error err;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    struct merge merge = {invocation.operands, invocation.operand_count - 1};
    if (merge_into(&merge, invocation.operands[merge.part_count], &err) < 0)
        return complain("%s", err.message);
    return 0;
}
