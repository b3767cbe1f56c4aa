#include "host/image/tool/feeder.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/spawn.h"
#include "host/image/tool/formats.h"

#include <archive.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

/* What looks like a digest in a manifest need not be a blob's, so a missing file is passed over. */
static bool add_file(struct archive *tar, int directory_fd, const char *path)
{
    AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
    char chunk[SPOOL_CHUNK_BYTES];
    struct stat status;
    ssize_t got;

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT;

    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return false;
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, S_IFREG | S_IRUSR);
    archive_entry_set_size(entry, status.st_size);
    int result = archive_write_header(tar, entry);
    archive_entry_free(entry);
    if (result != ARCHIVE_OK)
        return false;
    while ((got = read_full(fd, chunk, sizeof(chunk))) > 0) {
        if (archive_write_data(tar, chunk, (size_t)got) != got)
            return false;
    }
    return got == 0;
}

/* The child's exit frees what this takes. */
static bool feed(const struct image_store *store, const char *id, int fd)
{
    int layout_fd = open_directory(store->fd, store->work);
    struct archive *tar = archive_write_new();
    json_t *digests = json_object(), *unused;
    const char *digest;

    if (!tar || archive_write_set_format_gnutar(tar) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(tar, 0) != ARCHIVE_OK ||
        archive_write_open_fd(tar, fd) != ARCHIVE_OK || !add_file(tar, layout_fd, "oci-layout") ||
        !add_file(tar, layout_fd, OCI_INDEX_FILE))
        return false;
    store_find_blobs(store, id, digests);
    json_object_foreach(digests, digest, unused)
    {
        char path[sizeof(STORE_DIGESTS "/") + IMAGE_DIGEST_DIGITS];

        snprintf(path, sizeof(path), STORE_DIGESTS "/%s", digest);
        if (!add_file(tar, store->fd, path))
            return false;
    }
    return archive_write_close(tar) == ARCHIVE_OK;
}

int feeder_open(struct feeder *feeder, const struct image_store *store, const char *id,
                struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_host(err, "cannot make a pipe: %m");

    AUTO_CLOSE int write_fd = ends[1];
    feeder->fd = ends[0];
    feeder->pid = fork_tied(SIGKILL);
    if (feeder->pid == 0)
        _exit(feed(store, id, write_fd) ? EXIT_SUCCESS : EXIT_FAILURE);
    return feeder->pid < 0 ? spawn_failure("the process that reads the download", err) : 0;
}

void feeder_close(struct feeder *feeder)
{
    if (feeder->pid > 0) {
        kill(feeder->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(feeder->pid, NULL, 0));
    }
    close_fd(&feeder->fd);
}
