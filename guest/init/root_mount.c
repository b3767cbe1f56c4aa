#include "guest/init/root_mount.h"

#include "guest/init/system.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/*
 * Kept workspaces depend on the names under /layer and on the options, which leave nothing to the
 * kernel's defaults. Another layout would take another name than "v1". With xino, which stores
 * nothing, files have the same st_dev as directories.
 */
#define LAYOUT "/layer/v1"
#define OVERLAY_OPTIONS                                                                            \
    "lowerdir=/image,upperdir=" LAYOUT "/upper,workdir=" LAYOUT "/work,"                           \
    "index=off,metacopy=off,redirect_dir=on,xino=on"

/*
 * The disk began as a sparse file, so its inode tables are zeros already. Its reserved blocks go to
 * a user that does not exist, which leaves them to mounting the overlay: that needs a few, or a
 * full workspace would open read-only. Writes through the overlay have no right to them.
 */
#define SCRATCH_OPTIONS "noinit_itable,resuid=4294967294"

#define SHARED_MODE    01777
#define PARTITIONS_MAX 16

/*
 * Container engines stack layers of their own, which cannot lie on ours. An image that has one
 * of these programs gets a directory straight from the layer's file system.
 */
static const struct {
    const char *program;
    const char *path;
    const char *source;
} engine_stores[] = {
    {"/root/usr/bin/containerd", "/root/var/lib/docker", LAYOUT "/docker"},
    {"/root/usr/bin/containerd", "/root/var/lib/containerd", LAYOUT "/containerd"},
    {"/root/usr/bin/podman", "/root/var/lib/containers", LAYOUT "/containers"},
    {"/root" POD_TOOL, "/root" POD_BUNDLES, LAYOUT "/pod"},
};

static struct {
    bool is_entered;
    bool has_scratch;
    int layer_fd;
} root = {.layer_fd = -1};

int root_prepare(struct error *err)
{
    int fd;

    if (mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL) < 0)
        return error_host(err, "cannot mount /dev (the kernel needs CONFIG_DEVTMPFS): %m");
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
    return 0;
}

static bool try_image(const char *device, const char *type)
{
    /* A journal cannot be replayed onto a read-only disk. */
    const char *options = strcmp(type, "ext4") == 0 ? "norecovery" : NULL;

    return mount(device, ROOT_IMAGE_PATH, type, MS_RDONLY | MS_SILENT, options) == 0;
}

/* A partition for /boot may hold ext4 too. */
static int mount_partition(const char *device, struct error *err)
{
    char partition[sizeof(ROOT_FIRST_DISK) + 8];

    for (int number = 1; number <= PARTITIONS_MAX; number++) {
        (void)snprintf(partition, sizeof(partition), "%s%d", device, number);
        if (!try_image(partition, "ext4"))
            continue;
        if (access(ROOT_IMAGE_PATH "/etc", F_OK) == 0)
            return 0;
        umount(ROOT_IMAGE_PATH);
    }
    return error_config(err, "no partition of the disk holds a root on ext4; for XFS, Btrfs or "
                             "LVM, give its files as a tar file");
}

int root_mount_image(const char *device, const char *type, struct error *err)
{
    static const char *const types[] = {"squashfs", "ext4", "erofs"};

    if (type ? strcmp(type, "disk") == 0 : access(ROOT_FIRST_DISK "1", F_OK) == 0)
        return mount_partition(device, err);
    for (size_t i = 0; i < (type ? 1 : ARRAY_SIZE(types)); i++) {
        if (try_image(device, type ? type : types[i]))
            return 0;
    }
    if (type && errno == ENODEV)
        return error_config(err, "the guest's kernel lacks %s, which the root image needs", type);
    return error_config(err, "cannot mount the root image, which may be damaged: %m");
}

static int mount_image(const struct frame *request, struct error *err)
{
    const char *device = frame_text(request, "root");

    return device ? root_mount_image(device, frame_text(request, "root_type"), err)
                  : error_config(err, "the set-up names no root");
}

static int mount_layer(const struct frame *request, struct error *err)
{
    const char *scratch = frame_text(request, "scratch");
    uint64_t size_bytes = frame_number(request, "layer_bytes", 0);
    char options[sizeof("size=18446744073709551615")] = "size=50%";

    if (scratch) {
        if (mount(scratch, "/layer", "ext4", MS_NOATIME, SCRATCH_OPTIONS) < 0)
            return error_config(err, "cannot mount the scratch disk, which must hold ext4: %m");
        root.has_scratch = true;
        return 0;
    }
    if (size_bytes > 0)
        (void)snprintf(options, sizeof(options), "size=%" PRIu64, size_bytes);
    if (mount("tmpfs", "/layer", "tmpfs", MS_NOATIME, options) < 0)
        return error_host(err, "cannot mount a writable layer in memory: %m");
    return 0;
}

static bool ensure_directory(const char *path)
{
    return mkdir(path, 0755) == 0 || errno == EEXIST;
}

static int mount_overlay(struct error *err)
{
    root.layer_fd = open("/layer", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root.layer_fd < 0 || !ensure_directory(LAYOUT) || !ensure_directory(LAYOUT "/upper") ||
        !ensure_directory(LAYOUT "/work"))
        return error_host(err, "cannot prepare the writable layer: %m");
    if (mount("overlay", "/root", "overlay", MS_NOATIME, OVERLAY_OPTIONS) < 0)
        return error_host(err, "cannot mount the writable layer (CONFIG_OVERLAY_FS): %m");
    return 0;
}

/* Without its store an engine is slower or fails by itself, and the guest is still of use. */
static void mount_engine_stores(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(engine_stores); i++) {
        if (access(engine_stores[i].program, F_OK) < 0)
            continue;
        /* A store that came filled with the image must stay in sight. */
        if (rmdir(engine_stores[i].path) < 0 && errno == ENOTEMPTY)
            continue;
        if (ensure_directory(engine_stores[i].source) && ensure_directory(engine_stores[i].path))
            mount(engine_stores[i].source, engine_stores[i].path, NULL, MS_BIND, NULL);
    }
}

int root_enter(const struct frame *request, struct error *err)
{
    if (root.is_entered)
        return error_config(err, "the guest is already set up");
    if (mount_image(request, err) < 0 || mount_layer(request, err) < 0 || mount_overlay(err) < 0)
        return -1;
    mount_engine_stores();
    /* After a plain chroot, the guest could make no user namespace. */
    if (chdir("/root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_host(err, "cannot enter the root: %m");
    if (system_prepare(frame_text(request, "init"), err) < 0)
        return -1;
    if (mkdir("/tmp", SHARED_MODE) == 0)
        chmod("/tmp", SHARED_MODE);
    root.is_entered = true;
    return 0;
}

bool root_is_entered(void)
{
    return root.is_entered;
}

int root_layer_fd(void)
{
    return root.layer_fd;
}

int root_scratch_fd(void)
{
    return root.has_scratch ? root.layer_fd : -1;
}
