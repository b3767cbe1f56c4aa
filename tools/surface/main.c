/* `thimble surface`: all that a guest of a given configuration can reach. */
#include "base/units.h"
#include "host/cli/flags.h"
#include "tools/surface/check.h"
#include "tools/surface/configure.h"
#include "tools/surface/html.h"
#include "tools/surface/named_guest.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define EXIT_DIFFERENT 1

static const struct command_flag flags[] = {
    {"json", NULL, "print JSON"},
    {"html", NULL, "print one self-contained web page that draws it all"},
    {"draw", "REPORT", "print that page for a report from --json"},
    {"config-file", "FILE", "the monitor's configuration file"},
    {"pid", "PID", "check that monitor; with no configuration, against its own"},
    {"diff", "OLD [NEW]", "compare a report from --json with another, or with the configuration"},
    {0},
};

static const struct syntax syntax = {
    "[NAME] [FLAG]...",
    "Show all that a guest can reach: addresses, devices, threads, the jail and the helpers.\n"
    "Each FLAG is one of thimble-vmm's. No disk, tap or socket that they name is touched.\n"
    "With a guest's NAME, show its surface, and check its running monitor against that.\n\n"
    "With NAME, --pid or --diff, the exit status is 1 if there is a difference.",
    flags,
};

enum surface_output {
    AS_TABLE,
    AS_JSON,
    AS_PAGE
};

/* Both end with NULL, and begin with a program's name. */
struct words {
    char **own, **monitor;
    int own_count, monitor_count;
};

static const struct command_flag *own_flag(const char *word)
{
    static const struct command_flag help = {"help"};

    if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0)
        return &help;
    for (const struct command_flag *flag = flags; flag->name && strncmp(word, "--", 2) == 0;
         flag++) {
        if (strlen(flag->name) == strcspn(word + 2, "=") &&
            strncmp(word + 2, flag->name, strlen(flag->name)) == 0)
            return strcmp(flag->name, "config-file") == 0 ? NULL : flag;
    }
    return NULL;
}

/* After "--", every word is the monitor's. */
static void sort_words(struct words *words, char **argv)
{
    bool ours_ended = false;

    words->own[words->own_count++] = (char *)"surface";
    words->monitor[words->monitor_count++] = (char *)"thimble-vmm";
    while (*++argv) {
        const struct command_flag *flag = ours_ended ? NULL : own_flag(*argv);

        if (!ours_ended && strcmp(*argv, "--") == 0) {
            ours_ended = true;
        } else if (!flag) {
            words->monitor[words->monitor_count++] = *argv;
        } else {
            words->own[words->own_count++] = *argv;
            if (flag->value && !strchr(*argv, '=') && argv[1])
                words->own[words->own_count++] = *++argv;
        }
    }
}

static void *allocate(size_t size_bytes)
{
    void *memory = malloc(size_bytes);

    if (!memory)
        exit(complain("out of memory"));
    return memory;
}

/* Takes over `results`. */
static json_t *sum_up(pid_t pid, json_t *results)
{
    bool agrees = true;

    for_each_item (result, results)
        agrees &= strcmp(text_at(result, "verdict"), VERDICT_DIFFERS) != 0;
    return json_pack("{sI sb so}", "pid", (json_int_t)pid, "agrees", agrees, "checks", results);
}

/* The report; with a `pid`, it has the outcome of the check as "check". */
static json_t *examine(const struct words *words, pid_t pid, struct error *err)
{
    static struct config config;
    static struct model model;

    int result = pid && words->monitor_count == 1
                     ? configure_from_process(&config, pid, err)
                     : configure_from_flags(&config, words->monitor, err);
    /* Reading a configuration leaves Jansson in the monitor's arena. */
    json_set_alloc_funcs(allocate, free);
    if (result < 0)
        return NULL;
    if (pid)
        check_settle_config(&config, pid);

    AUTO_JSON *report = model_create(&model, &config, err) < 0 ? NULL : report_make(&model, err);
    json_t *results = report && pid ? check_process(pid, &model, report, err) : NULL;
    model_destroy(&model);
    if (results)
        json_object_set_new(report, "check", sum_up(pid, results));
    return pid && !results ? NULL : json_incref(report);
}

static void print_check(const json_t *check)
{
    print_rows(json_object_get(check, "checks"), "",
               (const char *[]){"subject", "aspect", "verdict", "detail", NULL});
}

static int status_of(const json_t *check)
{
    return json_is_true(json_object_get(check, "agrees")) ? 0 : EXIT_DIFFERENT;
}

/* Prints a report with its check, if it has one. Returns the exit status. */
static int show(const json_t *report, enum surface_output output)
{
    const json_t *check = json_object_get(report, "check");
    struct error err;

    if (output == AS_PAGE && html_page(report, &err) < 0)
        return complain("%s", err.message);
    if (output == AS_JSON)
        print_json(report);
    if (output == AS_TABLE)
        print_table(report);
    if (output == AS_TABLE && check) {
        printf("\nThe running monitor, process %d\n", (int)number_at(check, "pid"));
        print_check(check);
    }
    return check ? status_of(check) : 0;
}

static int show_report(const struct words *words, enum surface_output output)
{
    struct error err;
    AUTO_JSON *report = examine(words, 0, &err);

    return report ? show(report, output) : complain("%s", err.message);
}

static int show_saved(const char *path)
{
    struct error err;
    AUTO_JSON *report = report_load(path, &err);

    return !report || html_page(report, &err) < 0 ? complain("%s", err.message) : 0;
}

static int show_check(const struct words *words, const char *pid_text, enum surface_output output)
{
    struct error err;
    uint64_t pid;

    if (parse_number(pid_text, 1, INT_MAX, &pid, &err) < 0)
        return complain("--pid: %s", err.message);
    if (kill((pid_t)pid, 0) < 0 && errno == ESRCH)
        return complain("there is no process %s; for a guest, write `thimble surface NAME`",
                        pid_text);

    AUTO_JSON *report = examine(words, (pid_t)pid, &err);
    if (!report)
        return complain("%s", err.message);
    if (output == AS_PAGE)
        return show(report, output);

    const json_t *check = json_object_get(report, "check");
    (output == AS_JSON ? print_json : print_check)(check);
    return status_of(check);
}

/* The name is the first of the monitor's words, and takes the place of the program's. */
static int show_guest(const struct words *words, enum surface_output output)
{
    struct words rest = {.monitor = words->monitor + 1, .monitor_count = words->monitor_count - 1};
    struct error err;
    pid_t pid = named_guest_monitor(rest.monitor[0], &err);

    rest.monitor[0] = words->monitor[0];
    AUTO_JSON *report = pid < 0 ? NULL : examine(&rest, pid, &err);
    return report ? show(report, output) : complain("%s", err.message);
}

static int show_diff(const struct words *words, const char *old_path, bool json)
{
    const char *first = words->monitor[1];
    const char *new_path = first && first[0] != '-' ? first : NULL;
    struct error err;

    if (new_path && words->monitor_count > 2)
        return complain("give a second report or a configuration, not both");

    AUTO_JSON *new = new_path ? report_load(new_path, &err) : examine(words, 0, &err);
    AUTO_JSON *old = new ? report_load(old_path, &err) : NULL;
    if (!old)
        return complain("%s", err.message);

    AUTO_JSON *changes = report_diff(old, new);
    const json_t *added = json_object_get(changes, "added");
    const json_t *removed = json_object_get(changes, "removed");
    if (json) {
        print_json(changes);
    } else {
        for_each_item (fact, removed)
            printf("- %s\n", json_string_value(fact));
        for_each_item (fact, added)
            printf("+ %s\n", json_string_value(fact));
    }
    return json_array_size(added) + json_array_size(removed) > 0 ? EXIT_DIFFERENT : 0;
}

static int run(const struct words *words)
{
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, words->own_count, words->own);
    if (status >= 0)
        return status;

    const char *pid = invocation_flag(&invocation, "pid");
    const char *old = invocation_flag(&invocation, "diff");
    const char *saved = invocation_flag(&invocation, "draw");
    bool json = invocation_flag(&invocation, "json");
    bool page = saved || invocation_flag(&invocation, "html");
    enum surface_output output = page ? AS_PAGE : json ? AS_JSON : AS_TABLE;
    if (page && (json || old))
        return complain("give %s or %s, not both", saved ? "--draw" : "--html",
                        json ? "--json" : "--diff");
    if (saved && (pid || words->monitor_count > 1))
        return complain("--draw takes all from its report; leave out the name and the other flags");
    if (saved)
        return show_saved(saved);
    if (pid && old)
        return complain("give --pid or --diff, not both");
    if (old)
        return show_diff(words, old, json);
    if (words->monitor[1] && words->monitor[1][0] != '-')
        return pid ? complain("give --pid or a guest's name, not both") : show_guest(words, output);
    return pid ? show_check(words, pid, output) : show_report(words, output);
}

int main(int argc, char **argv)
{
    AUTO_FREE char **own = calloc((size_t)argc + 2, sizeof(char *));
    AUTO_FREE char **monitor = calloc((size_t)argc + 2, sizeof(char *));
    struct words words = {own, monitor};

    if (!own || !monitor)
        return complain("out of memory");
    json_set_alloc_funcs(allocate, free);
    sort_words(&words, argv);

    int status = run(&words);
    return fflush(stdout) != 0 || ferror(stdout) ? complain("cannot write the output: %m") : status;
}
