/* The `thimble` command. All that it does to guests, it does through libthimble. */
#include "base/nearest.h"
#include "host/cli/commands.h"
#include "host/cli/docker.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static const struct subcommand {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *help;
} subcommands[] = {
    {"run", command_run, "run a command in a fresh guest"},
    {"start", command_start, "start a guest that stays"},
    {"exec", command_exec, "run a command in a guest"},
    {"ps", command_ps, "list a guest's detached commands"},
    {"logs", command_logs, "print a detached command's output"},
    {"kill", command_kill, "kill or signal a detached command"},
    {"cp", command_cp, "copy files into or out of a guest"},
    {"diff", command_diff, "show what a guest has changed in its overlay shares"},
    {"apply", command_apply, "make those changes to the host's files"},
    {"policy", command_policy, "show or replace the rules of what a guest may reach"},
    {"ls", command_ls, "list guests"},
    {"wait", command_wait, "wait until a guest or a detached command ends"},
    {"events", command_events, "print the record of what happened in a guest"},
    {"stop", command_stop, "end guests"},
    {"inspect", command_inspect, "show all that is known of guests"},
    {"stats", command_stats, "show what guests have used of the host"},
    {"pause", command_pause, "halt guests"},
    {"resume", command_resume, "let paused guests go on"},
    {"sleep", command_sleep, "save guests to disk and free their memory"},
    {"wake", command_wake, "bring sleeping guests back"},
    {"trim", command_trim, "give guests' free memory back to the host"},
    {"migrate", command_migrate, "move a running guest to another host"},
    {"receive", command_receive, "take in a guest that `migrate` sends"},
    {"snapshot", command_snapshot, "save a guest, to make clones from"},
    {"fork", command_fork, "branch a running guest into new ones"},
    {"merge", command_merge, "merge a snapshot and its diffs"},
    {"image", command_image, "pull, list, import and remove images"},
    {"commit", command_commit, "keep a guest's files as an image"},
    {"bench", command_tool, "time how guests start, beside other monitors"},
    {"surface", command_tool, "show all that a guest can reach"},
    {"replay", command_tool, "read a trace, and run it through the device code"},
    {"doctor", command_doctor, "check this host, and say how to mend it"},
};

static void print_help(FILE *file)
{
    fputs("Usage: thimble COMMAND [OPTIONS]\n\n"
          "Run untrusted commands in virtual machines.\n\nCommands:\n",
          file);
    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++)
        fprintf(file, "  %-10s  %s\n", subcommands[i].name, subcommands[i].help);
    fputs("\nOptions:\n"
          "  --version   show the version\n"
          "  -h, --help  show this; `thimble COMMAND --help` shows a command's options\n",
          file);
}

static int dispatch(int argc, char **argv)
{
    struct nearest nearest = {.typed = argv[0]};

    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++) {
        if (strcmp(argv[0], subcommands[i].name) == 0)
            return subcommands[i].run(argc, argv);
    }

    const char *advice = docker_command_advice(argv[0]);
    if (advice)
        return complain("there is no command \"%s\"; %s", argv[0], advice);
    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++)
        nearest_offer(&nearest, subcommands[i].name);
    if (nearest_is_near(&nearest))
        return complain("there is no command \"%s\"; the nearest is \"%s\"", argv[0], nearest.name);
    return complain("there is no command \"%s\"; `thimble --help` lists them all", argv[0]);
}

static int run(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_FAILED;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("thimble %s\n", thimble_version());
        return 0;
    }
    if (strcmp(argv[1], "help") != 0 && strcmp(argv[1], "--help") != 0 &&
        strcmp(argv[1], "-h") != 0)
        return dispatch(argc - 1, argv + 1);
    if (argc > 2)
        return dispatch(2, (char *[]){argv[2], (char[]){"--help"}, NULL});
    print_help(stdout);
    return 0;
}

int main(int argc, char **argv)
{
    /* A socket must never take the place of a stream that the caller closed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return EXIT_FAILED;
    }

    int status = run(argc, argv);
    return fflush(stdout) != 0 ? complain("cannot write the output: %m") : status;
}
