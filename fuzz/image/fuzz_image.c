/*
 * An import of any archive. It must end in an image that opens or in a reason, and leak nothing.
 *
 * An input is the archive itself, unless it starts with RECIPE_MARK. Then it is a recipe, from
 * which an archive is made with the right checksums and digests, as mutations could not. A recipe's
 * steps are a letter, a name, a NUL, a value and a NUL:
 *
 *     f d l h c p   a file, directory, symbolic link, hard link, device or FIFO, in the open layer
 *     x             an extended attribute, for the next of those
 *     F             a file of the archive
 *     L             the open layer, as a file of the archive
 *
 * "@0" to "@9" in a name or a value stand for the digests of the archive's first files.
 */
#include "base/io.h"
#include "fuzz/common/oracle.h"
#include "host/image/image.h"
#include "host/image/tool/source.h"

#include <archive.h>
#include <sys/mman.h>

#define RECIPE_MARK     "recipe\n"
#define INPUT_MAX_BYTES (32 * KIB)
#define TAR_MAX_BYTES   (4 * MIB)
/* A sparse file can claim more than there is time to read. */
#define CONTENT_MAX_BYTES (16 * MIB)
#define DIGESTS_MAX       10

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct tar {
    struct archive *writer;
    struct archive_entry *entry;
    size_t length;
    char bytes[TAR_MAX_BYTES];
};

static struct tar outer, layer;
static char digests[DIGESTS_MAX][DIGEST_HEX_BYTES];
static size_t digest_count;

static void tar_begin(struct tar *tar)
{
    tar->writer = archive_write_new();
    tar->entry = archive_entry_new();
    archive_write_set_format_pax_restricted(tar->writer);
    archive_write_set_options(tar->writer, "hdrcharset=BINARY");
    archive_write_open_memory(tar->writer, tar->bytes, sizeof(tar->bytes), &tar->length);
}

static void tar_end(struct tar *tar)
{
    archive_write_close(tar->writer);
    archive_write_free(tar->writer);
    archive_entry_free(tar->entry);
}

static void tar_add(struct tar *tar, mode_t type, const char *name, const char *bytes,
                    size_t length)
{
    archive_entry_copy_pathname(tar->entry, name);
    archive_entry_set_mode(tar->entry, type | ACCESSPERMS);
    archive_entry_set_uid(tar->entry, (la_int64_t)strlen(name));
    archive_entry_set_size(tar->entry, (la_int64_t)length);
    if (archive_write_header(tar->writer, tar->entry) >= ARCHIVE_WARN && length > 0)
        archive_write_data(tar->writer, bytes, length);
    archive_entry_clear(tar->entry);
}

/* The caller frees the result. */
static char *with_digests(const char *text)
{
    char *result = calloc(strlen(text) + 1, DIGEST_HEX_BYTES);

    require(result, "memory ran out");
    for (char *end = result; *text; text++) {
        if (text[0] == '@' && (size_t)(text[1] - '0') < digest_count)
            end = stpcpy(end, digests[*++text - '0']);
        else
            *end++ = *text;
    }
    return result;
}

static void add_to_archive(const char *name, const char *bytes, size_t length)
{
    struct digest digest;

    digest_start(&digest);
    digest_add(&digest, bytes, length);
    if (digest_count < DIGESTS_MAX)
        digest_finish(&digest, digests[digest_count++]);
    AUTO_FREE char *full_name = with_digests(name);
    tar_add(&outer, S_IFREG, full_name, bytes, length);
}

static void take_step(char letter, const char *name, const char *value)
{
    switch (letter) {
    case 'F':
        add_to_archive(name, value, strlen(value));
        break;
    case 'L':
        tar_end(&layer);
        add_to_archive(name, layer.bytes, layer.length);
        tar_begin(&layer);
        break;
    case 'x':
        archive_entry_xattr_add_entry(layer.entry, name, value, strlen(value));
        break;
    case 'l':
        archive_entry_copy_symlink(layer.entry, value);
        tar_add(&layer, S_IFLNK, name, NULL, 0);
        break;
    case 'h':
        archive_entry_copy_hardlink(layer.entry, value);
        tar_add(&layer, S_IFREG, name, NULL, 0);
        break;
    case 'c':
        archive_entry_set_rdev(layer.entry, strtoull(value, NULL, 0));
        tar_add(&layer, S_IFCHR, name, NULL, 0);
        break;
    case 'd':
    case 'p':
        tar_add(&layer, letter == 'd' ? S_IFDIR : S_IFIFO, name, NULL, 0);
        break;
    default:
        tar_add(&layer, S_IFREG, name, value, strlen(value));
    }
}

static void follow_recipe(const uint8_t *data, size_t size)
{
    AUTO_FREE char *steps = calloc(1, size + 3); /* The last step may be cut short. */

    require(steps, "memory ran out");
    memcpy(steps, data, size);
    digest_count = 0;
    tar_begin(&outer);
    tar_begin(&layer);
    for (const char *step = steps; step < steps + size;) {
        const char *value = strchr(step + 1, '\0') + 1;
        AUTO_FREE char *full_value = with_digests(value);

        take_step(step[0], step + 1, full_value);
        step = strchr(value, '\0') + 1;
    }
    tar_end(&layer);
    tar_end(&outer);
}

static void import(int source_fd, const char *tag, const struct image *base)
{
    AUTO_CLOSE int image_fd = memfd_create("image", MFD_CLOEXEC);
    struct progress progress = {0};
    struct error err = {0};
    AUTO_SOURCE struct source source;
    struct source_survey survey;
    struct image image;

    lseek(source_fd, 0, SEEK_SET);
    require(source_open(&source, source_fd, "input", tag, &progress, &err) == 0, "no source");
    source.base = base;
    if (source_survey(&source, &survey, &err) < 0 ||
        source_load(&source, memfd_create("spool", MFD_CLOEXEC), &err) < 0) {
        require(err.message[0], "a refusal has no reason");
        return;
    }
    require(!base || source.spool.size_bytes <= source.size_bytes, "a guest's root has grown");
    if (source.spool.size_bytes > CONTENT_MAX_BYTES)
        return;
    require(source_write(&source, image_fd, &err) == 0, "what was accepted cannot be written");
    require(image_read_open(image_fd, "output", &image, &err) == 1, "the image does not open");
    image_free(&image);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t mark_bytes = strlen(RECIPE_MARK);

    if (size > INPUT_MAX_BYTES)
        return -1;
    if (size >= mark_bytes && memcmp(data, RECIPE_MARK, mark_bytes) == 0) {
        follow_recipe(data + mark_bytes, size - mark_bytes);
        data = (const uint8_t *)outer.bytes;
        size = outer.length;
    }
    AUTO_CLOSE int fd = memfd_create("source", MFD_CLOEXEC);
    require(write_full(fd, data, size) == 0, "the input cannot be stored");
    import(fd, NULL, NULL);
    import(fd, "app", NULL);
    /* As what a guest sends for a commit. */
    const char *texts[] = {"A=b", NULL};
    import(fd, NULL, &(struct image){.env = texts, .entrypoint = texts + 1, .cmd = texts});

    /* Descriptors are given out from the lowest. */
    static int first_spare;
    AUTO_CLOSE int spare = memfd_create("spare", MFD_CLOEXEC);
    first_spare = first_spare ?: spare - fd;
    require(spare - fd == first_spare, "a descriptor has leaked");
    return 0;
}
