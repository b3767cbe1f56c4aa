#include "host/image/tool/cloud_files.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/values.h"
#include "host/image/image.h"
#include "host/image/tool/digest.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define USER_DATA_MAX_BYTES MIB
#define GZIP_MAGIC          "\x1f\x8b"
#define CPIO_ALIGNMENT      4

/* Level 4 keeps names as they are, which guest/init/cloud_seed.c relies on. */
#define ISO_OPTIONS "volume-id=CIDATA,iso-level=4,!joliet,!pad"
/* The root is an overlay, which has no partition to grow. */
#define VENDOR_DATA "#cloud-config\ngrowpart: {mode: 'off'}\nresize_rootfs: false\n"

struct seed_file {
    const char *name, *bytes;
    size_t length;
};

static int open_plain_file(const char *option, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    /* Not the caller's pipes either: this process has other descriptors by those names. */
    if (skip_prefix(path, "/dev/fd/") ||
        (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))))
        return error_config(err, "%s: %s is not a plain file; name one", option, path);
    if (fd < 0)
        return error_config(err, "%s: cannot open %s: %m; check the path", option, path);
    return take_fd(&fd);
}

/* cloud-init would skip a file with a byte order mark, and a script with CRLF would not start. */
static size_t make_plain(char *text, size_t length)
{
    size_t kept = 0;

    for (size_t i = byte_order_mark_bytes(text); i < length; i++) {
        if (text[i] != '\r' || text[i + 1] != '\n')
            text[kept++] = text[i];
    }
    text[kept] = '\0';
    return kept;
}

/* What has no such start, cloud-init would leave unused, with a line in the guest's log. */
static bool has_known_start(const char *text)
{
    static const char *const starts[] = {"#cloud-",       "#!",           "#include",
                                         "#part-handler", "## template:", "Content-Type:",
                                         "MIME-Version:", "From "};

    text += strspn(text, " \t\n");
    for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
        if (strncasecmp(text, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    return false;
}

/* `bytes` is zeroed, with room for two bytes past the limit. Returns the length. */
static ssize_t read_user_data(const char *path, char *bytes, struct error *err)
{
    AUTO_CLOSE int fd = open_plain_file("cloud-init", path, err);

    if (fd < 0)
        return -1;
    ssize_t length = read_full(fd, bytes, USER_DATA_MAX_BYTES + 1);
    if (length < 0)
        return error_config(err, "cloud-init: cannot read %s: %m", path);
    if (length > (ssize_t)USER_DATA_MAX_BYTES)
        return error_config(err,
                            "cloud-init: %s is over the limit of 1 MiB; name the user data "
                            "here, and a disk with --rootfs",
                            path);
    if (skip_prefix(bytes, GZIP_MAGIC))
        return length;
    if (skip_prefix(bytes, "\xff\xfe") || skip_prefix(bytes, "\xfe\xff"))
        return error_config(err, "cloud-init: %s is in UTF-16; save it as UTF-8", path);
    length = (ssize_t)make_plain(bytes, (size_t)length);
    if (!has_known_start(bytes))
        return error_config(err,
                            "cloud-init: %s would be ignored; make its first line "
                            "#cloud-config, or #!/bin/sh for a script",
                            path);
    return length;
}

static bool add_file(struct archive *disk, const struct seed_file *file)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        return false;
    archive_entry_set_pathname(entry, file->name);
    archive_entry_set_mode(entry, S_IFREG | S_IRUSR);
    archive_entry_set_size(entry, (int64_t)file->length);
    bool is_added = archive_write_header(disk, entry) == ARCHIVE_OK &&
                    archive_write_data(disk, file->bytes, file->length) == (ssize_t)file->length;
    archive_entry_free(entry);
    return is_added;
}

static int write_disk(const char *path, const struct seed_file *files, size_t count,
                      struct error *err)
{
    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);
    struct archive *disk = fd < 0 ? NULL : archive_write_new();

    /* For the library's own copy of the files. */
    setenv("TMPDIR", ".", true);
    bool is_whole = disk && archive_write_set_format_iso9660(disk) == ARCHIVE_OK &&
                    archive_write_set_options(disk, ISO_OPTIONS) == ARCHIVE_OK &&
                    archive_write_open_fd(disk, fd) == ARCHIVE_OK;
    for (size_t i = 0; i < count; i++)
        is_whole = is_whole && add_file(disk, &files[i]);
    is_whole = is_whole && archive_write_close(disk) == ARCHIVE_OK;
    if (!is_whole)
        error_set(err, ERROR_HOST, "cannot make the disk for cloud-init: %m");
    archive_write_free(disk);
    return is_whole ? 0 : blame_state_directory(err);
}

int cloud_make_seed(const char *user_data_path, const char *host_name, const char *path,
                    struct error *err)
{
    AUTO_FREE char *user_data = calloc(1, USER_DATA_MAX_BYTES + 2);
    ssize_t length = user_data ? read_user_data(user_data_path, user_data, err)
                               : error_host(err, "out of memory");
    char hex[DIGEST_HEX_BYTES], meta_data[256];
    struct digest digest;

    if (length < 0)
        return -1;
    /* So a kept workspace is set up once, and again when the user data has changed. */
    digest_start(&digest);
    digest_add(&digest, user_data, (size_t)length);
    digest_finish(&digest, hex);
    snprintf(meta_data, sizeof(meta_data), "instance-id: thimble-%.16s\nlocal-hostname: '%.64s'\n",
             hex, host_name);

    const struct seed_file files[] = {{"user-data", user_data, (size_t)length},
                                      {"meta-data", meta_data, strlen(meta_data)},
                                      {"vendor-data", VENDOR_DATA, strlen(VENDOR_DATA)}};
    return write_disk(path, files, ARRAY_SIZE(files), err);
}

/* Linux skips zeros between archives, and wants each to start on a boundary. */
static int append(int to_fd, int from_fd)
{
    off_t start = (off_t)align_up((uint64_t)lseek(to_fd, 0, SEEK_END), CPIO_ALIGNMENT);
    ssize_t sent = lseek(to_fd, start, SEEK_SET) < 0 ? -1 : 1;

    while (sent > 0)
        sent = sendfile(to_fd, from_fd, NULL, GIB);
    return (int)sent;
}

int cloud_make_initrd(const char *initrd_path, const char *path, struct error *err)
{
    AUTO_CLOSE int theirs_fd = open_plain_file("initrd", initrd_path, err);
    char our_path[PATH_MAX];

    if (theirs_fd < 0 || installed_path(IMAGE_INITRD_PATH, our_path, err) < 0)
        return -1;

    AUTO_CLOSE int ours_fd = open_plain_file("initrd", our_path, err);
    if (ours_fd < 0)
        return -1;

    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);
    if (fd >= 0 && append(fd, theirs_fd) == 0 && append(fd, ours_fd) == 0)
        return 0;
    error_set(err, ERROR_HOST, "cannot copy %s: %m", initrd_path);
    return blame_state_directory(err);
}
