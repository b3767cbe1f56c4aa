#include "host/cli/flags.h"

#include "base/nearest.h"
#include "host/cli/docker.h"

#include <stdio.h>
#include <string.h>

#define HELP_COLUMN 32
#define FLAGS_MAX   64

/* A letter means the same for every subcommand that has the flag. */
static const struct {
    char letter;
    const char *name;
} letters[] = {
    {'d', "detach"}, {'e', "env"},     {'h', "help"},   {'i', "interactive"}, {'m', "memory"},
    {'q', "quiet"},  {'t', "tty"},     {'u', "user"},   {'w', "workdir"},     {'a', "all"},
    {'l', "label"},  {'p', "publish"}, {'f', "follow"}, {'s', "signal"},      {'v', "volume"},
};

struct parser {
    const struct syntax *syntax;
    const char *subcommand;
    struct command_flag known[FLAGS_MAX];
    size_t own_count, count; /* The library's options come after the subcommand's own. */
    char **next;
    struct invocation *invocation;
};

static void list_flags(struct parser *parser)
{
    const struct thimble_option *option;

    for (const struct command_flag *flag = parser->syntax->flags; flag && flag->name; flag++)
        parser->known[parser->count++] = *flag;
    if (parser->syntax->guest_options)
        parser->known[parser->count++] = (struct command_flag){
            "policy", "FILE", "read options from a JSON file; flags override it"};
    parser->own_count = parser->count;
    for (size_t i = 0; parser->syntax->guest_options && (option = thimble_config_option(i)); i++)
        parser->known[parser->count++] =
            (struct command_flag){option->name, option->value, option->help};
    parser->known[parser->count++] = (struct command_flag){"help", NULL, "show this"};
}

static void print_help(const struct parser *parser)
{
    const struct syntax *syntax = parser->syntax;

    printf("Usage: thimble %s [OPTIONS]%s%s\n\n%s\n\nOptions:\n", parser->subcommand,
           syntax->operands[0] ? " " : "", syntax->operands, syntax->summary);
    for (const struct command_flag *flag = parser->known; flag < parser->known + parser->count;
         flag++) {
        int width = printf("  ");

        for (size_t i = 0; i < ARRAY_SIZE(letters); i++) {
            if (strcmp(letters[i].name, flag->name) == 0)
                width += printf("-%c, ", letters[i].letter);
        }
        width +=
            printf("--%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
        printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
    }
}

static const struct command_flag *find_flag(const struct parser *parser, const char *name)
{
    for (size_t i = 0; i < parser->count; i++) {
        if (strcmp(parser->known[i].name, name) == 0)
            return &parser->known[i];
    }
    return NULL;
}

/* `value` is what came in the same argument, or NULL. These return 0 or EXIT_FAILED. */
static int take_flag(struct parser *parser, const struct command_flag *flag, const char *value)
{
    struct invocation *invocation = parser->invocation;
    bool for_guest = (size_t)(flag - parser->known) >= parser->own_count;

    if (!flag->value && value && !for_guest)
        return complain("--%s takes no value", flag->name);
    if (flag->value && !value && !(value = *parser->next++))
        return complain("--%s needs a value: %s", flag->name, flag->value);

    struct given *flags =
        reallocarray(invocation->flags, invocation->flag_count + 1, sizeof(*flags));
    if (!flags)
        return complain("out of memory");
    flags[invocation->flag_count++] = (struct given){flag->name, value ? value : "true", for_guest};
    invocation->flags = flags;
    return 0;
}

/* `dashes` is "--" before a long name, and "-" before a letter. */
static int refuse_flag(const struct parser *parser, const char *dashes, const char *name)
{
    const char *subcommand = parser->subcommand, *advice = docker_flag_advice(subcommand, name);
    struct nearest nearest = {.typed = name};

    if (advice)
        return complain("%s has no option %s%s; %s", subcommand, dashes, name, advice);
    for (size_t i = 0; i < parser->count; i++)
        nearest_offer(&nearest, parser->known[i].name);
    if (nearest_is_near(&nearest))
        return complain("%s has no option %s%s; the nearest is --%s", subcommand, dashes, name,
                        nearest.name);
    return complain("%s has no option %s%s; see `thimble %s --help`", subcommand, dashes, name,
                    subcommand);
}

static int take_long(struct parser *parser, const char *text)
{
    size_t length = strcspn(text, "=");
    char name[64];

    *(char *)mempcpy(name, text, min_u64(length, sizeof(name) - 1)) = '\0';
    const struct command_flag *flag = find_flag(parser, name);
    if (!flag)
        return refuse_flag(parser, "--", name);
    return take_flag(parser, flag, text[length] ? text + length + 1 : NULL);
}

static int take_letters(struct parser *parser, const char *text)
{
    for (; *text; text++) {
        const struct command_flag *flag = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(letters) && !flag; i++)
            flag = letters[i].letter == *text ? find_flag(parser, letters[i].name) : NULL;
        if (!flag)
            return refuse_flag(parser, "-", (char[]){*text, '\0'});
        if (flag->value)
            return take_flag(parser, flag, text[1] ? text + 1 : NULL);
        if (take_flag(parser, flag, NULL) != 0)
            return EXIT_FAILED;
    }
    return 0;
}

/* Leaves `next` at the command. */
static int take_arguments(struct parser *parser)
{
    struct invocation *invocation = parser->invocation;
    bool flags_ended = false;
    int status = 0;

    while (*parser->next && status == 0) {
        char *argument = *parser->next;
        bool is_flag = !flags_ended && argument[0] == '-' && argument[1];

        if (!is_flag && invocation->operand_count == parser->syntax->most)
            break;
        parser->next++;
        if (!is_flag)
            invocation->operands[invocation->operand_count++] = argument;
        else if (strcmp(argument, "--") == 0)
            flags_ended = true;
        else if (argument[1] == '-')
            status = take_long(parser, argument + 2);
        else
            status = take_letters(parser, argument + 1);
    }
    return status;
}

int invocation_parse(struct invocation *invocation, const struct syntax *syntax, int argc,
                     char **argv)
{
    struct parser parser = {
        .syntax = syntax, .subcommand = argv[0], .next = argv + 1, .invocation = invocation};

    *invocation = (struct invocation){.operands = calloc((size_t)argc, sizeof(char *))};
    if (!invocation->operands)
        return complain("out of memory");
    list_flags(&parser);
    if (take_arguments(&parser) != 0)
        return EXIT_FAILED;
    if (invocation_flag(invocation, "help")) {
        print_help(&parser);
        return 0;
    }
    invocation->command = parser.next;
    if (invocation->operand_count < syntax->least || (*parser.next && !syntax->takes_command))
        return complain("too %s arguments; write `thimble %s [OPTIONS]%s%s`",
                        *parser.next ? "many" : "few", argv[0], syntax->operands[0] ? " " : "",
                        syntax->operands);
    return -1;
}

void invocation_free(struct invocation *invocation)
{
    free(invocation->flags);
    free(invocation->operands);
}

const char *invocation_flag(const struct invocation *invocation, const char *name)
{
    for (size_t i = invocation->flag_count; i-- > 0;) {
        if (strcmp(invocation->flags[i].name, name) == 0)
            return invocation->flags[i].value;
    }
    return NULL;
}

static int fill_config(thimble_config *config, const struct invocation *invocation,
                       struct thimble_error *error)
{
    const struct given *end = invocation->flags + invocation->flag_count;

    for (const struct given *flag = invocation->flags; flag < end; flag++) {
        if (strcmp(flag->name, "policy") == 0 &&
            thimble_config_load_policy(config, flag->value, error) < 0)
            return -1;
    }
    for (const struct given *flag = invocation->flags; flag < end; flag++) {
        if (flag->for_guest && thimble_config_set(config, flag->name, flag->value, error) < 0)
            return -1;
    }
    return 0;
}

thimble_config *invocation_config(const struct invocation *invocation)
{
    struct thimble_error error;
    thimble_config *config = thimble_config_new(&error);

    if (!config || fill_config(config, invocation, &error) < 0) {
        report(&error);
        thimble_config_free(config);
        return NULL;
    }
    if (isatty(STDERR_FILENO))
        thimble_config_set_progress_fd(config, STDERR_FILENO);
    return config;
}
