#include "guest/init/stock_kernel.h"

#include "guest/init/root_mount.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#define MODPROBE_PATH    "/sbin/modprobe"
#define OPEN_FOLDERS_MAX 16

/* Runs the modprobe of the tree at `root`. A driver that is built in counts as loaded. */
static bool load(const char *root, const char *first, const char *second)
{
    pid_t pid = fork();
    int status = -1;

    if (pid == 0) {
        if (chdir(root) == 0 && chroot(".") == 0)
            execl(MODPROBE_PATH, "modprobe", "-qa", first, second, NULL);
        _exit(EXIT_FAILURE);
    }
    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

/* The kernel had no console to give to init. */
static void load_console(const char *root)
{
    load(root, "virtio_mmio", "virtio_console");

    AUTO_CLOSE int fd = open("/dev/hvc0", O_WRONLY | O_NOCTTY | O_CLOEXEC);
    dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

int stock_kernel_load_drivers(struct error *err)
{
    struct utsname kernel;

    if (access(MODPROBE_PATH, X_OK) < 0)
        return 0;
    uname(&kernel);
    load_console("/");
    if (!load("/", "virtio_mmio", "virtio_blk"))
        return error_config(err, "--initrd has no virtio_mmio and virtio_blk for Linux %s",
                            kernel.release);
    if (root_mount_image(ROOT_FIRST_DISK, NULL, err) < 0)
        return -1;
    load_console(ROOT_IMAGE_PATH);
    if (!load(ROOT_IMAGE_PATH, "overlay", "vmw_vsock_virtio_transport"))
        return error_config(err,
                            "the root has no overlay and vsock modules for Linux %s; take --kernel "
                            "and --initrd from the root's own /boot",
                            kernel.release);
    /* Nothing would ask for these two. Once init is in the root, the kernel finds any other. */
    load(ROOT_IMAGE_PATH, "virtio_net", "fuse");
    umount(ROOT_IMAGE_PATH);
    nftw("/usr", remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    return 0;
}
