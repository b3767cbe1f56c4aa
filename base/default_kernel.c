#include "base/default_kernel.h"

#include <stdio.h>
#include <string.h>

#define FROM_MONITOR "../share/thimble/vmlinux"

int default_kernel_find(const char *monitor, char path[PATH_MAX], struct error *err)
{
    const char *slash = strrchr(monitor, '/');

    if (!slash ||
        snprintf(path, PATH_MAX, "%.*s/" FROM_MONITOR, (int)(slash - monitor), monitor) >=
            PATH_MAX ||
        access(path, F_OK) < 0)
        return error_config(err, "no kernel was given, and Thimble's own is not at " FROM_MONITOR
                                 " from thimble-vmm; name one with --kernel or /boot-source");
    return 0;
}
