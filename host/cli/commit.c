/* `thimble commit`. */
#include "host/cli/flags.h"

#include <stdio.h>

int command_commit(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "describe the new image as a JSON object"},
        {"quiet", NULL, "show no progress"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME REF", "Keep a guest's files as an image, which `--image REF` then starts.", flags,
        .least = 2, .most = 2};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    int progress_fd = invocation_flag(&invocation, "quiet") ? -1 : STDERR_FILENO;
    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    AUTO_FREE char *description =
        guest ? thimble_commit(guest, invocation.operands[1], progress_fd, &error) : NULL;
    thimble_close(guest);
    if (!description)
        return report(&error);
    if (invocation_flag(&invocation, "json"))
        puts(description);
    return 0;
}
