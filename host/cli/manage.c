/* The subcommands that act on guests that exist. */
#include "host/cli/flags.h"

#include <limits.h>

typedef int guest_action(thimble_guest *guest, struct thimble_error *error);

/* One guest's failure does not spare the others. */
static int act_on_each(int argc, char **argv, guest_action *action, const char *summary)
{
    struct syntax syntax = {"NAME...", summary, .least = 1, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    status = 0;
    for (size_t i = 0; i < invocation.operand_count; i++) {
        struct thimble_error error;
        thimble_guest *guest = thimble_open(invocation.operands[i], &error);

        if (!guest || action(guest, &error) < 0)
            status = report(&error);
        thimble_close(guest);
    }
    return status;
}

int command_pause(int argc, char **argv)
{
    return act_on_each(argc, argv, thimble_pause, "Halt guests, which keep their memory.");
}

int command_resume(int argc, char **argv)
{
    return act_on_each(argc, argv, thimble_resume, "Let paused guests go on.");
}

int command_sleep(int argc, char **argv)
{
    return act_on_each(argc, argv, thimble_sleep, "Save guests to disk and free their memory.");
}

int command_wake(int argc, char **argv)
{
    return act_on_each(argc, argv, thimble_wake, "Bring sleeping guests back.");
}

int command_wait(int argc, char **argv)
{
    static const struct syntax syntax = {
        "NAME [ID]",
        "Wait until a guest ends. Exit with 124 after its timeout, 125 after a failure.\n"
        "With an ID, wait until that detached command ends, and exit with its status.",
        .least = 1, .most = 2};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;
    struct thimble_end end;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (invocation.operand_count > 1)
        return wait_for_detached(&invocation);

    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    int ended = guest ? thimble_wait(guest, -1, &end, &error) : -1;
    thimble_close(guest);
    if (ended < 0 && thimble_last_end(invocation.operands[0], &end, NULL) < 0)
        return report(&error);
    if (end.reason == THIMBLE_END_STOPPED || end.reason == THIMBLE_END_POWEROFF)
        return 0;
    complain("%s", end.message);
    return end.reason == THIMBLE_END_TIMEOUT ? EXIT_TIMED_OUT : EXIT_FAILED;
}

int command_snapshot(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"diff", NULL, "save only the memory written since the last snapshot"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME DIR", "Save a guest's memory and disks, for `run --from` and `start --from`.", flags,
        .least = 2, .most = 2};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    unsigned kind = invocation_flag(&invocation, "diff") ? THIMBLE_SNAPSHOT_DIFF : 0;
    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    int result = guest ? thimble_snapshot(guest, invocation.operands[1], kind, &error) : -1;
    thimble_close(guest);
    return result < 0 ? report(&error) : 0;
}
