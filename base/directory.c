#include "base/directory.h"

#include <string.h>
#include <sys/stat.h>

static int make_directory(const char *path, mode_t mode, struct owner owner)
{
    if (mkdir(path, mode) < 0)
        return errno == EEXIST ? 0 : -1;
    return owner.uid == OWNER_UNCHANGED.uid ? 0 : chown(path, owner.uid, owner.gid);
}

int make_directories(const char *path, mode_t mode, struct owner owner)
{
    if (make_directory(path, mode, owner) == 0)
        return 0;
    if (errno != ENOENT || !*path)
        return -1;

    AUTO_FREE char *partial = strdup(path);
    if (!partial)
        return -1;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (make_directory(partial, mode, owner) < 0)
            return -1;
        *slash = '/';
    }
    return make_directory(path, mode, owner);
}
