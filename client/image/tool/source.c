#include "client/image/tool/source.h"

#include "base/io.h"
#include "client/image/tool/container.h"
#include "client/image/tool/draft.h"
#include "client/image/tool/squash.h"
#include "client/image/trailer.h"

#include <endian.h>
#include <string.h>

/* Part of every fingerprint. Change it when the same source would give a different image. */
#define RECIPE            "thimble image 2"
#define IMAGE_BLOCK_BYTES 4096
/* The steps in which file systems record time: the kernel's tick, or whole seconds. */
#define FINE_TIME_STEP_NS   (20 * NS_PER_MS)
#define COARSE_TIME_STEP_NS (2 * NS_PER_S)

/* A file changed twice within one step would keep its fingerprint. */
static bool has_settled(const struct timespec *last_change, uint64_t now_ns)
{
    uint64_t change_ns = (uint64_t)last_change->tv_sec * NS_PER_S + (uint64_t)last_change->tv_nsec;

    return change_ns + (last_change->tv_nsec ? FINE_TIME_STEP_NS : COARSE_TIME_STEP_NS) < now_ns;
}

int source_open(struct source *source, const char *path, const char *tag, struct progress *progress,
                struct error *err)
{
    uint64_t now_ns = clock_ns(CLOCK_REALTIME);
    struct fingerprint fingerprint = {0};
    struct stat status;

    *source = (struct source){.path = path, .tag = tag, .spool = {.fd = -1, .progress = progress}};
    rootfs_init(&source->files);
    rootfs_init(&source->merged);
    if (stat(path, &status) < 0)
        return error_config(err, "%m");
    source->is_directory = S_ISDIR(status.st_mode);
    source->size_bytes = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;

    digest_start(&fingerprint.digest);
    digest_add(&fingerprint.digest, RECIPE, sizeof(RECIPE));
    if (tag)
        digest_add(&fingerprint.digest, tag, strlen(tag) + 1);
    fingerprint_add(&fingerprint, &status);
    if (source->is_directory && layer_add_directory(&source->files, path, &fingerprint, err) < 0)
        return -1;
    if ((source->is_directory || S_ISREG(status.st_mode)) &&
        has_settled(&fingerprint.last_change, now_ns))
        digest_finish(&fingerprint.digest, source->fingerprint);
    return 0;
}

int source_load(struct source *source, const char *beside, struct error *err)
{
    struct content whole = {.path = source->path, .size_bytes = CONTENT_SIZE_UNKNOWN};

    source->spool.fd = draft_create(beside, err);
    if (source->spool.fd < 0)
        return -1;
    progress_begin(source->spool.progress, source->size_bytes, "reading the archive");
    if (!source->is_directory &&
        layer_add_tar(&source->files, &source->spool, &whole, NULL, err) < 0)
        return -1;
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
    const uint8_t *fields = source->settings.data + sizeof(struct frame_header);
    size_t length = source->settings.length - sizeof(struct frame_header);

    if (squash_root(source->root, &source->spool, image_fd, err) < 0)
        return -1;
    return append_settings(image_fd, fields, length, err);
}

void source_close(struct source *source)
{
    close_fd(&source->spool.fd);
    rootfs_free(&source->files);
    rootfs_free(&source->merged);
    wire_buffer_free(&source->settings);
}
