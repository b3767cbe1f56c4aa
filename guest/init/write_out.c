#include "guest/init/write_out.h"

#include "guest/init/root_mount.h"
#include "guest/init/system.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* From linux/fs.h, which clashes with sys/mount.h. */
#define FREEZE_FILE_SYSTEM _IOWR('X', 119, int)
/* From linux/ext4.h, which older headers lack. It empties the journal. */
#define EXT4_CHECKPOINT _IOW('f', 43, uint32_t)

/* Any more are written out, but not checked. */
#define FILE_SYSTEMS_MAX 64
#define NAME_BYTES       256
#define OCTAL_DIGITS     3

struct file_system {
    int fd;
    dev_t device;
    char name[NAME_BYTES];
};

/* Those that lie on disks, in the order of their mounting. */
struct file_systems {
    struct file_system items[FILE_SYSTEMS_MAX];
    unsigned count;
};

/* The kernel reports a failure only once. Its message is empty until there is one. */
static struct error first_failure;

static void note_failure(const char *name)
{
    if (!first_failure.message[0])
        error_set(&first_failure, ERROR_HOST, "cannot write out %s: %m", name);
}

/* Takes `fd`. */
static void add_file_system(struct file_systems *all, int fd, const char *name)
{
    struct stat status;
    bool is_new = all->count < FILE_SYSTEMS_MAX && fstat(fd, &status) == 0;

    for (unsigned i = 0; is_new && i < all->count; i++)
        is_new = all->items[i].device != status.st_dev;
    if (!is_new) {
        close_fd(&fd);
        return;
    }

    struct file_system *item = &all->items[all->count++];
    *item = (struct file_system){fd, status.st_dev};
    (void)snprintf(item->name, sizeof(item->name), "%s", name);
}

/* The table of mounts writes a space, a tab, a newline and a backslash as \ooo. */
static void unescape(char *text)
{
    for (char *slash = text; (slash = strchr(slash, '\\')) && strlen(slash) > OCTAL_DIGITS;) {
        char digits[OCTAL_DIGITS + 1] = {slash[1], slash[2], slash[3]};

        *slash++ = (char)strtoul(digits, NULL, 8);
        memmove(slash, slash + OCTAL_DIGITS, strlen(slash + OCTAL_DIGITS) + 1);
    }
}

static void add_mount(struct file_systems *all, char *line)
{
    const char *source = strsep(&line, " ");
    char *path = strsep(&line, " ");
    const char *type = strsep(&line, " ");
    char name[NAME_BYTES];

    /* A program serves FUSE, and init must not wait for one. */
    if (!type || strncmp(source, "/dev/", strlen("/dev/")) != 0 || strstr(type, "fuse"))
        return;
    unescape(path);
    (void)snprintf(name, sizeof(name), "%s, mounted on %s in the guest", source, path);
    add_file_system(all, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), name);
}

static void list_file_systems(struct file_systems *all)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    all->count = 0;
    /* Open since it was mounted, so it hears of a failure that a program was told of first. */
    if (root_scratch_fd() >= 0)
        add_file_system(all, dup(root_scratch_fd()), "the guest's writable layer");
    if (!root_is_entered())
        return;

    FILE *table = fdopen(openat(system_fd(SYSTEM_PROC), "self/mounts", O_RDONLY | O_CLOEXEC), "r");
    if (!table) {
        note_failure("the guest's mounts");
        return;
    }
    while (getline(&line, &capacity, table) > 0)
        add_mount(all, line);
    (void)fclose(table);
}

/* syncfs() reports lost data, but succeeds on an ext4 whose journal failed in the background. */
static int check_file_system(int fd)
{
    uint32_t no_flags = 0;

    return syncfs(fd) < 0 || (ioctl(fd, EXT4_CHECKPOINT, &no_flags) < 0 && errno == EIO) ? -1 : 0;
}

/* A freeze empties the journal and marks the disk clean, whoever still has it mounted or open. */
static int seal_file_system(int fd)
{
    return ioctl(fd, FREEZE_FILE_SYSTEM, 0) < 0 && errno != EBUSY && errno != EOPNOTSUPP ? -1 : 0;
}

/* For what was written to a disk directly. */
static void check_disks(void)
{
    char path[] = "/dev/vda";

    for (char *letter = &path[strlen(path) - 1]; *letter <= 'z'; ++*letter) {
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        int is_read_only;

        if (fd >= 0 && ioctl(fd, BLKROGET, &is_read_only) == 0 && !is_read_only && fsync(fd) < 0)
            note_failure(path);
    }
}

static int write_out(bool seals, struct error *err)
{
    struct file_systems all;

    sync();
    list_file_systems(&all);
    /* Last first, since one may lie in a file of an earlier one. */
    while (all.count > 0) {
        struct file_system *item = &all.items[--all.count];

        if (check_file_system(item->fd) < 0)
            note_failure(item->name);
        if (seals && seal_file_system(item->fd) < 0)
            note_failure(item->name);
        close_fd(&item->fd);
    }
    check_disks();
    if (!first_failure.message[0])
        return 0;
    *err = first_failure;
    return -1;
}

int write_out_all(struct error *err)
{
    return write_out(false, err);
}

int write_out_and_seal(struct error *err)
{
    return write_out(true, err);
}
