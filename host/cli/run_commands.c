/* The subcommands that make guests and run commands. */
#include "host/cli/attach.h"
#include "host/cli/ports.h"
#include "host/lib/guest_config.h"

#include <limits.h>

static void warn_about(const thimble_guest *guest)
{
    for (size_t i = 0; guest && thimble_warning(guest, i); i++)
        complain("warning: %s", thimble_warning(guest, i));
}

/* Takes over `config`, which is NULL after a complaint. Likewise returns NULL. Sets *status. */
static thimble_guest *start_guest(thimble_config *config, unsigned flags, int *status)
{
    struct thimble_error error;

    *status = EXIT_FAILED;
    if (!config)
        return NULL;

    thimble_guest *guest = thimble_start(config, flags, &error);
    if (guest && config_has(config, "publish"))
        ports_announce(guest);
    thimble_config_free(config);
    *status = guest ? 0 : report(&error);
    warn_about(guest);
    return guest;
}

int command_run(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        FLAG_INTERACTIVE,
        FLAG_TTY,
        {"no-entrypoint", NULL, "do not put the image's entry point before the command"},
        {0},
    };
    static const struct syntax syntax = {"[--] [COMMAND...]",
                                         "Run a command, or the image's own, in a fresh guest.",
                                         flags, .guest_options = true, .takes_command = true};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    thimble_command *command =
        attach_prepare(&invocation, !invocation_flag(&invocation, "no-entrypoint"));
    if (!command)
        return EXIT_FAILED;
    thimble_guest *guest =
        start_guest(invocation_config(&invocation), THIMBLE_START_ONE_SHOT, &status);
    if (guest)
        status = attach_and_wait(guest, command, &invocation, true);
    if (thimble_abandon(guest, &error) < 0) {
        int failure = report(&error);
        status = status ? status : failure;
    }
    thimble_command_free(command);
    return status;
}

/* The name is the operand's, or else that of --name or the policy. */
static thimble_config *named_config(const struct invocation *invocation, const char *subcommand)
{
    thimble_config *config = invocation_config(invocation);
    struct thimble_error error;

    if (!config)
        return NULL;
    if (invocation->operand_count > 0 &&
        thimble_config_set(config, "name", invocation->operands[0], &error) < 0)
        report(&error);
    else if (!config_has(config, "name"))
        complain("the guest needs a name; write `thimble %s [OPTIONS] NAME`", subcommand);
    else
        return config;
    thimble_config_free(config);
    return NULL;
}

int command_start(int argc, char **argv)
{
    static const struct syntax syntax = {"NAME", "Start a guest that stays until it is stopped.",
                                         .guest_options = true, .most = 1};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status < 0)
        thimble_close(
            start_guest(named_config(&invocation, "start"), THIMBLE_START_DETACHED, &status));
    return status;
}

int command_receive(int argc, char **argv)
{
    static const struct syntax syntax = {
        "NAME",
        "Take in the guest that `thimble migrate` sends on stdin. It gets only what these options\n"
        "grant. --workspace and --disk name new files for its disks.",
        .guest_options = true, .most = 1};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (isatty(STDIN_FILENO) || isatty(STDOUT_FILENO))
        return complain(
            "a guest cannot come through a terminal; on the host that has it, run "
            "`thimble migrate NAME -- ssh HOST thimble receive NAME`, without ssh's -t");

    thimble_config *config = named_config(&invocation, "receive");
    if (!config)
        return EXIT_FAILED;
    thimble_guest *guest = thimble_receive(config, STDIN_FILENO, STDOUT_FILENO, &error);
    if (guest && config_has(config, "publish"))
        ports_announce(guest);
    warn_about(guest);
    status = guest ? 0 : report(&error);
    thimble_close(guest);
    thimble_config_free(config);
    return status;
}

static int fork_into(const struct invocation *invocation, const thimble_config *config)
{
    const char *const *names = (const char *const *)invocation->operands;
    size_t count = invocation->operand_count - 1;
    AUTO_FREE thimble_guest **forks = calloc(count, sizeof(thimble_guest *));
    struct thimble_error error;

    if (!forks)
        return complain("out of memory");

    thimble_guest *guest = thimble_open(names[0], &error);
    int result =
        guest ? thimble_fork(guest, config, THIMBLE_START_DETACHED, names + 1, count, forks, &error)
              : -1;
    warn_about(forks[0]); /* The others would say the same. */
    for (size_t i = 0; i < count && result == 0 && config_has(config, "publish"); i++)
        ports_announce(forks[i]);
    for (size_t i = 0; i < count; i++)
        thimble_close(forks[i]);
    thimble_close(guest);
    return result < 0 ? report(&error) : 0;
}

int command_fork(int argc, char **argv)
{
    static const struct syntax syntax = {
        "NAME NEW...", "Branch a guest, with its processes, files and grants, into new guests.",
        .guest_options = true, .least = 2, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    thimble_config *config = invocation_config(&invocation);
    status = config ? fork_into(&invocation, config) : EXIT_FAILED;
    thimble_config_free(config);
    return status;
}

int command_exec(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        FLAG_INTERACTIVE,
        FLAG_TTY,
        {"detach", NULL, "leave the command running, and print its ID"},
        {"env", "NAME[=VALUE]", "set a variable, or pass the host's"},
        {"env-file", "FILE", "set the variables in FILE; --env overrides them"},
        {"workdir", "DIR", "the working directory"},
        {"user", "USER[:GROUP]", "who runs the command"},
        {"timeout", "TIME", "kill the command after this long"},
        {"memory", "SIZE", "the most memory that the command and its children may use"},
        {"pids-limit", "N", "the most processes and threads that it may have"},
        {0},
    };
    static const struct syntax syntax = {"NAME [--] COMMAND...",
                                         "Run a command in a guest, waking it if it sleeps.",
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
        return complain("there is no command; write `thimble exec [OPTIONS] NAME -- COMMAND...`");

    thimble_command *command = attach_prepare(&invocation, false);
    if (!command)
        return EXIT_FAILED;
    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    status = guest ? attach_and_wait(guest, command, &invocation, false) : report(&error);
    thimble_close(guest);
    thimble_command_free(command);
    return status;
}
