#include "jail/jail_view.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>

int view_add_path(struct view *view, const struct jail_directory *kind, const char *path,
                  struct error *err)
{
    assert(view->count < VIEW_DIRS_MAX);
    struct view_dir *dir = &view->dirs[view->count++];
    struct stat info;

    *dir = (struct view_dir){kind, strdup(path), realpath(path, NULL), -1};
    if (!dir->given || !dir->real || stat(dir->real, &info) < 0)
        return error_config(err, "cannot use the directory %s: %m; create it first", path);
    if (!S_ISDIR(info.st_mode))
        return error_config(err, "%s is not a directory; allow the one that holds it", path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        dir->given[length - 1] = '\0';
    view->whole |= strcmp(dir->real, "/") == 0;
    return 0;
}

void view_free(struct view *view)
{
    for (unsigned i = 0; i < view->count; i++) {
        free(view->dirs[i].given);
        free(view->dirs[i].real);
    }
}
