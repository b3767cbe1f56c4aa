/* `thimble cp`. */
#include "host/cli/cp.h"

#include "host/cli/flags.h"

#include <string.h>

/* Cuts NAME:PATH at its colon and returns PATH; NULL for a host path, such as ./a:b. */
static char *split_guest_path(char *text)
{
    size_t length = strcspn(text, ":/");

    if (length == 0 || text[length] != ':')
        return NULL;
    text[length] = '\0';
    return text + length + 1;
}

static int become_tar(char *direction, char *name, char *path)
{
    return command_tool(4, (char *[]){(char[]){"tar"}, direction, name, path, NULL});
}

int command_cp(int argc, char **argv)
{
    static const struct syntax syntax = {
        "SOURCE DESTINATION",
        "Copy a file or a tree into or out of a guest, as `cp -a` would. One side is NAME:PATH.\n"
        "The other is a path on the host, or - for a tar stream on stdin or stdout.",
        .least = 2, .most = 2};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;
    int skipped = -1;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    char *source = invocation.operands[0], *destination = invocation.operands[1];
    char *from_guest = split_guest_path(source), *to_guest = split_guest_path(destination);
    if (!from_guest == !to_guest)
        return complain(
            "exactly one side must be NAME:PATH; put ./ before a host path with a colon");
    if (from_guest && strcmp(destination, "-") == 0)
        return become_tar((char[]){"out"}, source, from_guest);
    if (to_guest && strcmp(source, "-") == 0)
        return become_tar((char[]){"in"}, destination, to_guest);

    thimble_guest *guest = thimble_open(from_guest ? source : destination, &error);
    if (guest)
        skipped = from_guest ? thimble_copy_out(guest, from_guest, destination, &error)
                             : thimble_copy_in(guest, source, to_guest, &error);
    thimble_close(guest);
    return report_copy(skipped, &error);
}
