/* `thimble migrate`. */
#include "host/cli/selection.h"

#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

/* An interrupted migration still ends by saying where the guest is. */
static void cancel_on_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);

    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd >= 0 && sigprocmask(SIG_BLOCK, &signals, NULL) == 0)
        thimble_set_cancel_fd(fd);
}

static void print_figures(const char *text, bool as_json)
{
    json_auto_t *figures = json_loads(text, 0, NULL);

    if (as_json)
        puts(text);
    else
        printf("Moved %s: %.1f MiB in %.1f s, in %lld rounds; its longest pause was %.0f ms\n",
               text_member(figures, "name"), (double)number_member(figures, "sent_bytes") / MIB,
               (double)number_member(figures, "time_ms") / 1000, number_member(figures, "rounds"),
               (double)number_member(figures, "pause_ns") / NS_PER_MS);
}

static int migrate(thimble_guest *guest, const struct invocation *invocation)
{
    bool is_quiet = invocation_flag(invocation, "quiet");
    bool as_json = invocation_flag(invocation, "json");
    struct thimble_error error;

    cancel_on_signals();

    AUTO_FREE char *figures =
        thimble_migrate_through(guest, (const char *const *)invocation->command, STDERR_FILENO,
                                is_quiet ? -1 : STDERR_FILENO, &error);
    if (!figures)
        return report(&error);
    if (as_json || !is_quiet)
        print_figures(figures, as_json);
    return 0;
}

int command_migrate(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print what the move took as a JSON object"},
        {"quiet", NULL, "show no progress"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME [--] COMMAND...",
        "Move a running guest to another host. COMMAND leads to `thimble receive` there,\n"
        "as `ssh HOST thimble receive NAME` does.",
        flags,
        .least = 1,
        .most = 1,
        .takes_command = true};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (!invocation.command[0])
        return complain("there is no command; write `thimble migrate NAME -- ssh HOST thimble "
                        "receive NAME`");

    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    status = guest ? migrate(guest, &invocation) : report(&error);
    thimble_close(guest);
    return status;
}
