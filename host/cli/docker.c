#include "host/cli/docker.h"

#include "base/util.h"

#include <string.h>

/* `names` and `subcommands` are words, each followed by a space. */
struct advice {
    const char *names;
    const char *text;
    const char *subcommands;
};

#define MAKERS "run start "

static const struct advice commands[] = {
    {"list port ", "use `thimble ls`, or `thimble inspect NAME` for all the details"},
    {"top ", "use `thimble exec NAME -- ps`"},
    {"rm ", "use `thimble stop`, which also removes the guest"},
    {"create restart ", "use `thimble start`; a guest that has stopped is gone"},
    {"unpause ", "use `thimble resume`"},
    {"attach ", "use `thimble exec -it NAME -- sh`"},
    {"checkpoint ", "use `thimble snapshot`"},
    {"export ", "use `thimble cp NAME:PATH -`"},
    {"images ", "use `thimble image ls`"},
    {"rmi ", "use `thimble image rm`"},
    {"pull ", "use `thimble image pull`"},
    {"login logout ", "use `skopeo login` or `skopeo logout`; Docker's logins work too"},
    {"build load import ", "make an archive with `docker save`, and give that to --rootfs"},
    {"info ", "use `thimble doctor`"},
    {"version ", "use `thimble --version`"},
};

static const struct advice flags[] = {
    {"network ", "use an --allow for each destination, or --allow public", MAKERS},
    {"publish-all P expose ", "use a -p for each port", MAKERS},
    {"mount ", "use -v HOST:GUEST[:MODE]", MAKERS},
    {"device ", "use --disk", MAKERS},
    {"rm ", "leave it out: a guest is always removed when it ends", MAKERS},
    {"detach d ", "use `thimble start NAME`, and then `thimble exec -d NAME -- COMMAND`", MAKERS},
    {"entrypoint ", "use --no-entrypoint, and give the whole command after --", "run "},
    {"privileged cap-add ", "leave it out: root in a guest has every capability", MAKERS "exec "},
    {"cpu-shares c cpu-quota cpuset-cpus blkio-weight ", "use --cpus, or --cgroup", MAKERS},
    {"memory-swap memory-reservation shm-size ", "use --memory", MAKERS},
    {"storage-opt tmpfs ", "use --scratch to size the guest's writable layer", MAKERS},
    {"ip ip6 ", "use --address, with --net tap=NAME", MAKERS},
    {"format ", "use --json", "ls stats "},
    {"format f ", "give the JSON to a program such as jq", "inspect "},
    {"filter f ", "use --label KEY[=VALUE]", "ls stop "},
    {"no-stream ", "leave it out: the figures are printed once", "stats "},
    {"all a ", "leave it out: every guest is listed, and one that has ended is gone", "ls "},
    {"pids-limit ", "limit one command with `thimble exec --pids-limit`", MAKERS},
    {"all a ", "leave it out: commands that have ended are listed too", "ps "},
    {"tail n ", "pipe the output into `tail`", "logs "},
    {"format filter since until ", "use --json, with a tool such as jq", "ps events "},
    {"archive a ", "leave it out: modes, times and links are always kept", "cp "},
};

static bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);

    for (; *words; words = strchr(words, ' ') + 1) {
        if (strcspn(words, " ") == length && memcmp(words, word, length) == 0)
            return true;
    }
    return false;
}

const char *docker_command_advice(const char *command)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (has_word(commands[i].names, command))
            return commands[i].text;
    }
    return NULL;
}

const char *docker_flag_advice(const char *subcommand, const char *flag)
{
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        if (has_word(flags[i].names, flag) && has_word(flags[i].subcommands, subcommand))
            return flags[i].text;
    }
    return NULL;
}
