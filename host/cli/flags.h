/* Reads a subcommand's command line, and writes its help from the same description. */
#pragma once

#include "host/cli/commands.h"

struct command_flag {
    const char *name;
    const char *value; /* NULL for a switch. */
    const char *help;
};

struct syntax {
    const char *operands; /* As the help shows them. */
    const char *summary;
    const struct command_flag *flags; /* Ends with an empty one; may be NULL. */
    bool guest_options;               /* It also takes the library's options, and --policy. */
    unsigned least, most;             /* How many operands. */
    bool takes_command;               /* What follows the operands is a command, flags and all. */
};

struct given {
    const char *name;
    const char *value; /* "true" for a switch. */
    bool for_guest;    /* It is one of the library's options. */
};

struct invocation {
    struct given *flags;
    size_t flag_count;
    char **operands;
    size_t operand_count;
    char **command; /* Ends with NULL. */
};

#define AUTO_INVOCATION __attribute__((cleanup(invocation_free)))

/* Returns -1 to go on, or the exit status after it has printed the help or a complaint. */
int invocation_parse(struct invocation *invocation, const struct syntax *syntax, int argc,
                     char **argv);
void invocation_free(struct invocation *invocation);

/* The last value of a flag, or NULL. */
const char *invocation_flag(const struct invocation *invocation, const char *name);

/* The policy file's options and then the flags'. Returns NULL after a complaint. */
thimble_config *invocation_config(const struct invocation *invocation);
