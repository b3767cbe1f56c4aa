#include "guest/init/system.h"

#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define NO_SUID_DEV_EXEC (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define CGROUPS_PATH     "/sys/fs/cgroup"

/* With the layer's half, these sizes leave some memory that files can never fill. */
static const struct {
    const char *path;
    const char *type;
    unsigned long flags;
    const char *options;
    bool is_optional;
} mounts[] = {
    {"/proc", "proc", NO_SUID_DEV_EXEC},
    {"/sys", "sysfs", NO_SUID_DEV_EXEC},
    {CGROUPS_PATH, "cgroup2", NO_SUID_DEV_EXEC, .is_optional = true},
    {"/dev", "devtmpfs", MS_NOSUID, "size=1m"},
    {"/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "size=25%"},
    {"/dev/mqueue", "mqueue", NO_SUID_DEV_EXEC, .is_optional = true},
};

static const struct {
    const char *path;
    const char *target;
} device_links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static const struct {
    const char *path;
    int flags;
    bool is_optional;
} held_files[SYSTEM_FILE_COUNT] = {
    [SYSTEM_NULL] = {"/dev/null", O_RDWR},
    [SYSTEM_LOG] = {"/dev/kmsg", O_RDONLY | O_NONBLOCK, .is_optional = true},
    [SYSTEM_TERMINALS] = {"/dev/pts", O_PATH},
    [SYSTEM_PROC] = {"/proc", O_PATH},
    [SYSTEM_CGROUPS] = {CGROUPS_PATH, O_PATH, .is_optional = true},
};

static const struct {
    const char *path;
    const char *value;
} settings[] = {
    /* Docker sets these two, so that any user may listen on any port, and ping. */
    {"sys/net/ipv4/ip_unprivileged_port_start", "0"},
    {"sys/net/ipv4/ping_group_range", "0 2147483647"},
    /* As systemd does on Docker's hosts. A small guest's default is below one process's limit. */
    {"sys/fs/file-max", "9223372036854775807"},
};

static int held_fds[SYSTEM_FILE_COUNT];

static int mount_all(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
        const char *path = mounts[i].path;
        struct stat status;

        /* The root may lack the directory, or have something else in its place. */
        if (lstat(path, &status) < 0 || (!S_ISDIR(status.st_mode) && unlink(path) == 0))
            mkdir(path, 0755);
        if (mount(mounts[i].type, path, mounts[i].type, mounts[i].flags, mounts[i].options) < 0 &&
            !mounts[i].is_optional)
            return error_host(err, "cannot mount %s in the guest: %m", path);
    }
    return 0;
}

int system_prepare(bool image_has_init, struct error *err)
{
    if (mount_all(err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(device_links); i++) {
        if (symlink(device_links[i].target, device_links[i].path) < 0)
            return error_host(err, "cannot make %s in the guest: %m", device_links[i].path);
    }
    for (size_t i = 0; i < ARRAY_SIZE(held_files); i++) {
        held_fds[i] = open(held_files[i].path, held_files[i].flags | O_CLOEXEC);
        if (held_fds[i] < 0 && !held_files[i].is_optional)
            return error_host(err, "cannot open %s in the guest: %m", held_files[i].path);
    }
    if (image_has_init)
        umount2(CGROUPS_PATH, MNT_DETACH);
    /* A kernel without sysctls is still of use. */
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        system_write(held_fds[SYSTEM_PROC], settings[i].path, settings[i].value);
    return 0;
}

int system_fd(enum system_file file)
{
    return held_fds[file];
}

int system_read(int directory_fd, const char *path, char *text, size_t size_bytes)
{
    AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read_full(fd, text, size_bytes - 1);

    text[length < 0 ? 0 : length] = '\0';
    return length < 0 ? -1 : 0;
}

int system_write(int directory_fd, const char *path, const char *text)
{
    AUTO_CLOSE int fd = openat(directory_fd, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}
