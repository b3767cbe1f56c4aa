#include "host/image/image.h"

#include "base/io.h"
#include "host/image/trailer.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

/* Offsets from the start of the image. */
#define HEAD_BYTES         2048
#define TAR_MAGIC_AT       257
#define SQUASHFS_MAJOR_AT  28
#define SQUASHFS_SIZE_AT   40
#define EXT4_BLOCKS_AT     1028
#define EXT4_LOG_BLOCK_AT  1048
#define EXT4_MAGIC_AT      1080
#define EXT4_REVISION_AT   1100
#define EROFS_MAGIC_AT     1024
#define SQUASHFS_MAJOR     4
#define EXT4_MAGIC         0xef53
#define EXT4_LOG_BLOCK_MAX 6
#define EROFS_MAGIC        0xe0f5e1e2

/* A master boot record's. A GPT has one too, with one entry for the whole disk. */
#define MBR_ENTRIES_AT  446
#define MBR_ENTRY_BYTES 16
#define MBR_TYPE_AT     4
#define MBR_MAGIC_AT    510
#define MBR_MAGIC       0xaa55
#define MBR_BOOTABLE    0x80
#define MBR_TYPE_LINUX  0x83
#define MBR_TYPE_GPT    0xee

static uint64_t load_le(const uint8_t *bytes, size_t length)
{
    uint64_t value = 0;

    memcpy(&value, bytes, length);
    return le64toh(value);
}

static bool has_partitions(const uint8_t *head)
{
    bool may_hold_root = false;

    for (size_t at = MBR_ENTRIES_AT; at < MBR_MAGIC_AT; at += MBR_ENTRY_BYTES) {
        uint8_t type = head[at + MBR_TYPE_AT];

        if (head[at] & ~MBR_BOOTABLE)
            return false;
        may_hold_root |= type == MBR_TYPE_LINUX || type == MBR_TYPE_GPT;
    }
    return may_hold_root && load_le(head + MBR_MAGIC_AT, sizeof(uint16_t)) == MBR_MAGIC;
}

/* Returns the type or NULL, and how large the file system says that it is. */
static const char *recognise(const uint8_t *head, uint64_t *claimed_bytes)
{
    uint64_t log_block = load_le(head + EXT4_LOG_BLOCK_AT, sizeof(uint32_t));

    *claimed_bytes = 0;
    /* A tar file's first member can put anything at the offsets below. */
    if (memcmp(head + TAR_MAGIC_AT, "ustar", strlen("ustar")) == 0)
        return NULL;
    if (memcmp(head, "hsqs", strlen("hsqs")) == 0 &&
        load_le(head + SQUASHFS_MAJOR_AT, sizeof(uint16_t)) == SQUASHFS_MAJOR) {
        *claimed_bytes = load_le(head + SQUASHFS_SIZE_AT, sizeof(uint64_t));
        return "squashfs";
    }
    if (load_le(head + EXT4_MAGIC_AT, sizeof(uint16_t)) == EXT4_MAGIC &&
        log_block <= EXT4_LOG_BLOCK_MAX &&
        load_le(head + EXT4_REVISION_AT, sizeof(uint32_t)) <= 1) {
        *claimed_bytes = load_le(head + EXT4_BLOCKS_AT, sizeof(uint32_t)) * (KIB << log_block);
        return "ext4";
    }
    if (load_le(head + EROFS_MAGIC_AT, sizeof(uint32_t)) == EROFS_MAGIC)
        return "erofs";
    return has_partitions(head) ? IMAGE_TYPE_DISK : NULL;
}

/* Returns how many bytes of fields precede the trailer: none if there is no trailer. */
static ssize_t read_trailer(int fd, uint64_t size_bytes, uint64_t spare_bytes, struct error *err)
{
    struct image_trailer trailer;

    if (spare_bytes < sizeof(trailer))
        return 0;
    if (pread_full(fd, &trailer, sizeof(trailer), size_bytes - sizeof(trailer)) != sizeof(trailer))
        return error_host(err, "cannot read its settings: %m");
    if (memcmp(trailer.magic, IMAGE_TRAILER_MAGIC, sizeof(trailer.magic)) != 0)
        return 0;
    if (le32toh(trailer.version) != IMAGE_TRAILER_VERSION)
        return error_config(err, "its settings have format %u, which needs a later Thimble",
                            le32toh(trailer.version));
    uint32_t length = le32toh(trailer.fields_bytes);
    if (length > min_u64(IMAGE_SETTINGS_MAX_BYTES, spare_bytes - sizeof(trailer)))
        return error_config(err, "its settings are damaged: import it again");
    return length;
}

/* Fills a list at *next, and moves that past its NULL. */
static const char **take_list(const struct frame *fields, const char *key, const char ***next)
{
    const char **list = *next;
    const char *value = NULL;

    do {
        value = frame_next(fields, key, value);
        *(*next)++ = value;
    } while (value);
    return list;
}

static int read_settings(int fd, size_t length, struct image *image, struct error *err)
{
    /* No field of a list is shorter than this, and each list has its NULL. */
    size_t pointer_count = length / sizeof("env=") + 3;
    const char **pointers = calloc(1, pointer_count * sizeof(*pointers) + length);

    if (!pointers)
        return error_host(err, "cannot read its settings: %m");
    image->storage = pointers;
    char *text = (char *)(pointers + pointer_count);
    uint64_t offset = image->size_bytes - sizeof(struct image_trailer) - length;
    if (pread_full(fd, text, length, offset) != (ssize_t)length || (length > 0 && text[length - 1]))
        return error_config(err, "its settings are damaged: import it again");

    struct frame fields = {.payload = text, .length = (uint32_t)length};
    image->user = frame_text(&fields, "user");
    image->workdir = frame_text(&fields, "workdir");
    image->env = take_list(&fields, "env", &pointers);
    image->entrypoint = take_list(&fields, "entrypoint", &pointers);
    image->cmd = take_list(&fields, "cmd", &pointers);
    /* That is how a Dockerfile takes back the entry point of its base. */
    if (image->entrypoint[0] && !image->entrypoint[0][0] && !image->entrypoint[1])
        image->entrypoint++;
    uint64_t stop_signal = frame_number(&fields, "stop_signal", 0);
    image->stop_signal = stop_signal < NSIG ? (int)stop_signal : 0;
    return 0;
}

static int read_image(int fd, struct image *image, struct error *err)
{
    uint8_t head[HEAD_BYTES] = {0};
    off_t size_bytes = lseek(fd, 0, SEEK_END);
    uint64_t claimed_bytes;

    *image = (struct image){.size_bytes = (uint64_t)size_bytes};
    if (size_bytes < 0 || pread_full(fd, head, sizeof(head), 0) < 0)
        return error_host(err, "%m");
    if (memcmp(head, "QFI\xfb", strlen("QFI\xfb")) == 0)
        return error_config(err, "it is a qcow2 file; convert it with `qemu-img convert -O raw`");
    image->type = recognise(head, &claimed_bytes);
    if (!image->type)
        return 0;
    if (claimed_bytes > image->size_bytes)
        return error_config(err, "it is truncated, with %" PRIu64 " of its %" PRIu64 " bytes",
                            image->size_bytes, claimed_bytes);
    ssize_t length = read_trailer(fd, image->size_bytes, image->size_bytes - claimed_bytes, err);
    if (length < 0 || read_settings(fd, (size_t)length, image, err) < 0) {
        image_free(image);
        return -1;
    }
    return 1;
}

bool image_starts_with(const void *bytes, size_t length)
{
    uint8_t head[HEAD_BYTES] = {0};
    uint64_t claimed_bytes;

    memcpy(head, bytes, min_u64(length, sizeof(head)));
    return recognise(head, &claimed_bytes) != NULL;
}

static bool may_be_image(const struct stat *status)
{
    return S_ISREG(status->st_mode) || S_ISBLK(status->st_mode);
}

int image_read_open(int fd, const char *name, struct image *image, struct error *err)
{
    struct stat status;

    *image = (struct image){0};
    if (fstat(fd, &status) == 0 && !may_be_image(&status))
        return 0;
    int result = read_image(fd, image, err);
    return result < 0 ? error_prefix(err, "cannot use the image %s", name) : result;
}

int image_read(const char *path, struct image *image, struct error *err)
{
    struct stat status;

    *image = (struct image){0};
    /* Not even opened, since a pipe can be read only once. */
    if (stat(path, &status) == 0 && !may_be_image(&status))
        return 0;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_config(err, "cannot open the image %s: %m", path);
    return image_read_open(fd, path, image, err);
}

static void add_all(struct wire_buffer *fields, const char *key, const char **texts)
{
    for (; *texts; texts++)
        wire_add_text(fields, key, *texts);
}

static const char *unless_empty(const char *text)
{
    return text && text[0] ? text : NULL;
}

void image_add_settings(const struct image *image, struct wire_buffer *fields)
{
    add_all(fields, "env", image->env);
    add_all(fields, "entrypoint", image->entrypoint);
    add_all(fields, "cmd", image->cmd);
    wire_add_text(fields, "user", unless_empty(image->user));
    wire_add_text(fields, "workdir", unless_empty(image->workdir));
    if (image->stop_signal)
        wire_add_number(fields, "stop_signal", (uint64_t)image->stop_signal);
}

void image_free(struct image *image)
{
    free(image->storage);
    *image = (struct image){0};
}
