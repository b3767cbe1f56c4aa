#include "jail/jail_view.h"

#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int add_dir(struct view *view, const char *path, bool for_files, struct error *err)
{
    struct view_dir *dir = &view->dirs[view->count++];
    struct stat info;

    *dir = (struct view_dir){strdup(path), realpath(path, NULL), for_files};
    if (!dir->given || !dir->real || stat(dir->real, &info) < 0)
        return error_config(err, "cannot use the directory %s: %m; create it first", path);
    if (!S_ISDIR(info.st_mode))
        return error_config(err, "%s is not a directory; allow the one that holds it", path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        dir->given[length - 1] = '\0';
    view->whole |= strcmp(dir->real, "/") == 0;
    return 0;
}

static int add_socket(struct view *view, const char *path, struct error *err)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", path);
    return add_dir(view, dirname(copy), false, err);
}

int view_plan(struct view *view, const struct config *config, struct error *err)
{
    /* Firecracker's clients name any path after the boot. */
    if (config->api_socket && config->jail.allow_dir_count == 0)
        return add_dir(view, "/", true, err);

    if ((config->api_socket && add_socket(view, config->api_socket, err) < 0) ||
        (config->has_vsock && add_socket(view, config->vsock.path, err) < 0) ||
        (config->console.backend == CONSOLE_SOCKET &&
         add_socket(view, config->console.path, err) < 0))
        return -1;
    for (unsigned i = 0; i < config->jail.allow_dir_count; i++)
        if (add_dir(view, config->jail.allow_dirs[i], true, err) < 0)
            return -1;
    return 0;
}

void view_free(struct view *view)
{
    for (unsigned i = 0; i < view->count; i++) {
        free(view->dirs[i].given);
        free(view->dirs[i].real);
    }
}
