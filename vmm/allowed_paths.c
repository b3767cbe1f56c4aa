/*
 * Checks the paths that the API is given after the boot. The root and Landlock enforce the same;
 * this gives the better message, and stands in on a host that lacks them.
 */
#include "base/file_facts.h"
#include "vmm/confine.h"

#include <libgen.h>
#include <stdio.h>
#include <string.h>

static bool is_allowed_dir(const struct jail_config *config, const struct statx *dir)
{
    struct statx allowed;

    for (unsigned i = 0; i < config->allow_dir_count; i++)
        if (file_facts(AT_FDCWD, config->allow_dirs[i], &allowed, 0) == 0 &&
            is_same_file(dir, &allowed))
            return true;
    return false;
}

/* Climbs by "..", so that links and ".." on the way count for where they really lead. */
static bool lies_in_allowed_dir(const struct jail_config *config, const char *path)
{
    char copy[PATH_MAX], ancestor[PATH_MAX];
    struct statx below = {0}, info;

    snprintf(copy, sizeof(copy), "%s", path);
    size_t length = (size_t)snprintf(ancestor, sizeof(ancestor), "%s", dirname(copy));
    while (file_facts(AT_FDCWD, ancestor, &info, 0) == 0 && !is_same_file(&info, &below)) {
        if (is_allowed_dir(config, &info))
            return true;
        if (length + sizeof("/..") > sizeof(ancestor))
            break;
        length += (size_t)snprintf(ancestor + length, sizeof("/.."), "/..");
        below = info;
    }
    return false;
}

int confine_check_path(const struct jail_outcome *jail, const struct jail_config *config,
                       const char *path, struct error *err)
{
    struct statx info;

    if (config->allow_dir_count == 0)
        return 0;
    if (!lies_in_allowed_dir(config, path))
        return error_config(err,
                            "%s is not in an existing directory under an --allow-dir; use such a "
                            "path, or start the monitor with that directory allowed",
                            path);
    if (jail->layers[LAYER_LANDLOCK].missing &&
        file_facts(AT_FDCWD, path, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(info.stx_mode))
        return error_config(err,
                            "%s is a symbolic link, which only Landlock could keep inside the "
                            "allowed directories; name the file itself",
                            path);
    return 0;
}
