/* The subcommands that are programs of their own, since they link what `thimble` does not. */
#include "host/cli/commands.h"
#include "host/common/own_paths.h"

int command_tool(int argc, char **argv)
{
    char relative[PATH_MAX], path[PATH_MAX];
    struct error err;

    (void)argc;
    if (path_format(relative, &err, "libexec/thimble/thimble-%s", argv[0]) < 0 ||
        installed_path(relative, path, &err) < 0)
        return complain("%s", err.message);
    execv(path, argv);
    return complain("cannot run %s: %m", path);
}
