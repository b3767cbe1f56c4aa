#include "boot/boot.h"

#include <fcntl.h>

static int open_file(int *fd, const char *role, const char *path, struct error *err)
{
    /* Non-blocking, so that a FIFO is refused and not waited for. */
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*fd < 0)
        return error_config(err, "cannot open %s %s: %m; check the path and its permissions", role,
                            path);
    return 0;
}

int boot_open_files(struct boot_request *request, struct error *err)
{
    request->initrd_fd = -1;
    if (open_file(&request->kernel_fd, "kernel", request->kernel_path, err) < 0)
        return -1;
    return request->initrd_path
               ? open_file(&request->initrd_fd, "initrd", request->initrd_path, err)
               : 0;
}

void boot_close_files(struct boot_request *request)
{
    close_fd(&request->kernel_fd);
    close_fd(&request->initrd_fd);
}
