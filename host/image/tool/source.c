#include "host/image/tool/source.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/image/tool/layer.h"
#include "host/image/tool/layered_image.h"
#include "host/image/tool/scan.h"
#include "host/image/tool/squash.h"
#include "host/image/trailer.h"

#include <endian.h>
#include <string.h>

#define IMAGE_BLOCK_BYTES 4096

int source_open(struct source *source, int fd, const char *name, const char *tag,
                struct progress *progress, struct error *err)
{
    *source = (struct source){.folder = {name, fd, .last_fd = -1}, .tag = tag};
    source->spool = (struct spool){.fd = -1, .progress = progress, .folder = &source->folder};
    rootfs_init(&source->files);
    rootfs_init(&source->merged);
    if (fstat(fd, &source->status) < 0)
        return error_config(err, "%m");
    source->is_directory = S_ISDIR(source->status.st_mode);
    source->size_bytes = S_ISREG(source->status.st_mode) ? (uint64_t)source->status.st_size : 0;
    return 0;
}

int source_survey(struct source *source, struct source_survey *survey, struct error *err)
{
    struct fingerprint fingerprint = {0};
    char head[IMAGE_BLOCK_BYTES];

    *survey = (struct source_survey){0};
    if (S_ISREG(source->status.st_mode) || S_ISBLK(source->status.st_mode)) {
        ssize_t length = pread_full(source->folder.top_fd, head, sizeof(head), 0);

        survey->looks_ready = length > 0 && image_starts_with(head, (size_t)length);
    }
    if (!source->is_directory)
        return 0;
    digest_start(&fingerprint.digest);
    if (scan_folder(&source->files, &source->folder, &fingerprint, err) < 0)
        return -1;
    digest_finish(&fingerprint.digest, survey->tree_digest);
    survey->last_change = fingerprint.last_change;
    return 0;
}

/* A ready image that comes through a pipe. */
static int spool_image(struct spool *spool, struct reader *reader, struct error *err)
{
    struct content part;
    struct image image;
    ssize_t got;

    while ((got = reader_next(reader, err)) > 0) {
        if (spool_reserve(spool, (uint64_t)got, &part, err) < 0 ||
            spool_write(spool, &part, 0, reader->chunk, (size_t)got, err) < 0)
            return -1;
    }
    if (got < 0)
        return -1;
    if (ftruncate(spool->fd, (off_t)spool->size_bytes) < 0)
        return error_host(err, "cannot write a temporary file beside the image: %m");
    int result = image_read_open(spool->fd, "in it", &image, err);
    image_free(&image);
    return result;
}

/* Returns 0 for a tar file, and 1 for a ready image. */
static int read_stream(struct source *source, struct error *err)
{
    AUTO_READER struct reader reader;

    progress_begin(source->spool.progress, source->size_bytes, "reading the archive");
    if (reader_open_stream(&reader, &source->spool, source->folder.top_fd, err) < 0)
        return -1;
    ssize_t got = reader_peek(&reader, err);
    if (got < 0)
        return -1;
    if (image_starts_with(reader.chunk, (size_t)got))
        return spool_image(&source->spool, &reader, err) < 0 ? -1 : 1;
    return layer_add_tar(&source->files, &source->spool, &reader, (struct layer_checks){0}, err);
}

/*
 * A guest's files are never taken for an image archive. Its stream may be neither compressed nor
 * sparse, so the limit on the bytes that it sends also bounds the work here.
 */
static int load_guest_root(struct source *source, struct error *err)
{
    AUTO_READER struct reader reader;

    progress_begin(source->spool.progress, 0, "reading the guest's files");
    if (reader_open_stream(&reader, &source->spool, source->folder.top_fd, err) < 0)
        return -1;
    ssize_t got = reader_peek(&reader, err);
    if (got < 0)
        return -1;
    if ((size_t)got < sizeof("./") || memcmp(reader.chunk, "./", sizeof("./")) != 0)
        return error_config(err, "the guest sent no tar stream of its root");
    source->root = &source->files;
    wire_begin(&source->settings, FRAME_OK);
    image_add_settings(source->base, &source->settings);
    if (source->settings.failed)
        return error_host(err, "out of memory");
    return layer_add_tar(&source->files, &source->spool, &reader,
                         (struct layer_checks){.is_dense = true}, err);
}

int source_load(struct source *source, int spool_fd, struct error *err)
{
    source->spool.fd = spool_fd;
    if (source->base)
        return load_guest_root(source, err);
    int is_ready = source->is_directory ? 0 : read_stream(source, err);
    if (is_ready != 0)
        return is_ready < 0 ? -1 : 0;
    if (source->files.entry_count == 0)
        return error_config(err, "it is empty");

    wire_begin(&source->settings, FRAME_OK);
    int is_image = container_load(&source->files, &source->spool, source->tag, &source->merged,
                                  &source->settings, err);
    if (is_image < 0)
        return -1;
    if (!is_image && source->tag)
        return error_config(err, "it is a plain root, with no tags to choose from");
    if (source->settings.failed || source->settings.length > IMAGE_SETTINGS_MAX_BYTES)
        return error_config(err, "its environment and command pass the limit of 1 MiB");
    source->root = is_image ? &source->merged : &source->files;
    return 0;
}

static int append_settings(int image_fd, const void *fields, size_t length, struct error *err)
{
    struct image_trailer trailer = {htole32((uint32_t)length), htole32(IMAGE_TRAILER_VERSION)};
    off_t size_bytes = lseek(image_fd, 0, SEEK_END);
    uint64_t trailer_offset =
        align_up((uint64_t)size_bytes + length + sizeof(trailer), IMAGE_BLOCK_BYTES) -
        sizeof(trailer);

    memcpy(trailer.magic, IMAGE_TRAILER_MAGIC, sizeof(trailer.magic));
    if (size_bytes < 0 || pwrite_full(image_fd, fields, length, trailer_offset - length) < 0 ||
        pwrite_full(image_fd, &trailer, sizeof(trailer), trailer_offset) < 0)
        return error_host(err, "cannot write the image's settings: %m");
    return 0;
}

int source_write(struct source *source, int image_fd, struct error *err)
{
    if (!source->root)
        return clone_file(source->spool.fd, image_fd) < 0
                   ? error_host(err, "cannot write the image: %m")
                   : 0;
    if (squash_root(source->root, &source->spool, image_fd, err) < 0)
        return -1;
    return append_settings(image_fd, source->settings.data + sizeof(struct frame_header),
                           source->settings.length - sizeof(struct frame_header), err);
}

void source_close(struct source *source)
{
    close_fd(&source->spool.fd);
    close_fd(&source->folder.last_fd);
    rootfs_free(&source->files);
    rootfs_free(&source->merged);
    wire_buffer_free(&source->settings);
}
