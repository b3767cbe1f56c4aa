/* thimble-init: PID 1 of a guest. It serves protocol/protocol.h. */
#include "guest/init/builtins.h"
#include "guest/init/identity.h"
#include "guest/init/init_loop.h"
#include "guest/init/launcher.h"
#include "guest/init/root_mount.h"
#include "guest/init/session.h"
#include "guest/init/stock_kernel.h"
#include "protocol/builtin_commands.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int serve(struct error *err)
{
    if (getpid() != 1)
        return error_arguments(err, "this program runs only as the first process of a guest");
    umask(S_IWGRP | S_IWOTH);
    process_become_init();
    if (root_prepare(err) < 0 || stock_kernel_load_drivers(err) < 0 || identity_prepare(err) < 0 ||
        session_start_serving(err) < 0)
        return -1;
    return loop_run(err);
}

/* When PID 1 ends the kernel panics, and so the host learns that the guest failed. */
int main(int argc, char **argv)
{
    struct error err;

    if (argc > 0 && strcmp(argv[0], BUILTIN_PROGRAM) == 0)
        return argc == 3 ? builtin_run(argv[1], argv[2]) : EINVAL;
    serve(&err);
    (void)fprintf(stderr, "thimble-init: %s\n", err.message);
    return EXIT_FAILURE;
}
