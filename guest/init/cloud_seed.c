#include "guest/init/cloud_seed.h"

#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define SEED_PATH     "/var/lib/cloud/seed/nocloud"
#define SETTINGS_PATH "/etc/cloud/cloud.cfg.d/99_thimble.cfg"
/* Else cloud-init would try the disk as well, and report that as a fault. */
#define SETTINGS_TEXT "datasource: {NoCloud: {fs_label: null}}\n"

/* ECMA-119, 8.4 and 9.1. The host's disk has one small directory, and names as they are. */
#define SECTOR_BYTES   2048
#define ROOT_RECORD_AT (16 * SECTOR_BYTES + 156)
#define FLAG_DIRECTORY 2

struct __attribute__((packed)) iso_record {
    uint8_t length, attribute_length;
    uint32_t sector, sector_reversed, size_bytes, size_reversed;
    uint8_t time[7], flags, interleaving[2], volume[4], name_length;
    char name[UINT8_MAX + 1];
};

static bool read_record(int fd, uint64_t offset, struct iso_record *record)
{
    if (pread_full(fd, record, sizeof(*record), offset) != sizeof(*record))
        return false;
    record->name[record->name_length] = '\0';
    return record->length > 0;
}

static int create(int directory_fd, const char *name)
{
    return openat(directory_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

static int copy_files(int disk_fd, int seed_fd)
{
    struct iso_record record;

    if (!read_record(disk_fd, ROOT_RECORD_AT, &record))
        return -1;
    for (uint64_t at = (uint64_t)record.sector * SECTOR_BYTES; read_record(disk_fd, at, &record);
         at += record.length) {
        if (record.flags & FLAG_DIRECTORY)
            continue;

        AUTO_CLOSE int fd = create(seed_fd, record.name);
        off_t start = (off_t)record.sector * SECTOR_BYTES;
        if (fd < 0 || sendfile(fd, disk_fd, &start, record.size_bytes) != record.size_bytes)
            return -1;
    }
    return 0;
}

static int open_seed_directory(void)
{
    static const char *const paths[] = {"/var/lib/cloud", "/var/lib/cloud/seed", SEED_PATH};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        mkdir(paths[i], 0755);
    return open(SEED_PATH, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* With no device the mount cannot succeed, but it loads the driver if there is one. */
static bool can_mount_iso(void)
{
    return mount("", "/etc/cloud", "iso9660", MS_RDONLY | MS_SILENT, NULL) == 0 || errno != ENODEV;
}

int cloud_seed_provide(const struct frame *request, struct error *err)
{
    const char *device = frame_text(request, "cloud_seed");

    if (!device)
        return 0;
    if (access("/etc/cloud", F_OK) < 0)
        return error_config(err, "the root has no cloud-init; use a cloud image, or leave out "
                                 "--cloud-init");
    /* A copy from an earlier boot of this workspace would win over the disk. */
    if (access(SETTINGS_PATH, F_OK) < 0 && can_mount_iso())
        return 0;

    AUTO_CLOSE int disk_fd = open(device, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int seed_fd = open_seed_directory();
    AUTO_CLOSE int settings_fd = create(AT_FDCWD, SETTINGS_PATH);
    if (disk_fd < 0 || seed_fd < 0 || copy_files(disk_fd, seed_fd) < 0)
        return error_host(err, "cannot copy the user data to " SEED_PATH ": %m");
    write_full(settings_fd, SETTINGS_TEXT, strlen(SETTINGS_TEXT));
    return 0;
}
