/* `thimble bench`: times boots and restores. docs/bench.md has the method. */
#include "tools/bench/compare.h"
#include "tools/bench/launch.h"
#include "tools/bench/measure.h"
#include "tools/bench/result_table.h"
#include "tools/bench/timeline.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

static const struct command_flag flags[] = {
    {"runs", "N", "timed runs of each case (30)"},
    {"kernel", "FILE", "boot this instead of Thimble's own; repeat it to compare kernels"},
    {"cmdline", "TEXT", "more arguments for the kernel"},
    {"cpus", "N[,N]...", "vCPUs (1)"},
    {"memory", "SIZE[,SIZE]...", "memory (128M)"},
    {"parallel", "N[,N]...", "guests to launch at once, for a creation rate (1)"},
    {"device", "disk|vsock|tap=TAP", "add this beside the console; repeatable"},
    {"hugepages", NULL, "use the host's reserved 2 MiB pages"},
    {"jail", "auto|strict", "strict refuses a host that lacks a layer of Thimble's jail"},
    {"peer", "PEER[=PATH]", "take turns with qemu, firecracker or another thimble; repeatable"},
    {"initcalls", NULL, "rank the guest's initcalls"},
    {"timeout", "TIME", "give up if one run takes so long (60s)"},
    {"json", NULL, "print the result as JSON instead of a table"},
    {"output", "FILE", "also save the result as JSON"},
    {"svg", "FILE", "also draw it as a timeline"},
    {0},
};

static const struct syntax syntax = {
    "[ACTION...]",
    "Time boots and restores, beside other monitors if asked. Every combination of the lists\n"
    "is a case.\n\n"
    "Actions:\n"
    "  boot             from the monitor's exec to init's first line; the default\n"
    "  restore          from the monitor's exec to a clone's first reply\n"
    "  show FILE        a saved result\n"
    "  compare OLD NEW  two saved results",
    flags, .most = 3};

static const struct output {
    const char *flag;
    void (*print)(FILE *file, const json_t *result);
} outputs[] = {{"output", result_print}, {"svg", timeline_print}};

static json_t *run_plan(const struct invocation *invocation, bool restore, struct error *err)
{
    AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));

    if (!plan) {
        error_host(err, "out of memory");
        return NULL;
    }
    return plan_make(plan, invocation, restore, err) < 0 ? NULL : measure(plan, err);
}

static json_t *boot(const struct invocation *invocation, struct error *err)
{
    return run_plan(invocation, false, err);
}

static json_t *restore(const struct invocation *invocation, struct error *err)
{
    return run_plan(invocation, true, err);
}

static json_t *show(const struct invocation *invocation, struct error *err)
{
    return result_load(invocation->operands[1], err);
}

static json_t *compare(const struct invocation *invocation, struct error *err)
{
    json_auto_t *old = result_load(invocation->operands[1], err);
    json_auto_t *new = old ? result_load(invocation->operands[2], err) : NULL;

    return new ? compare_results(old, new, err) : NULL;
}

static const struct action {
    const char *name, *operands;
    size_t file_count;
    json_t *(*run)(const struct invocation *invocation, struct error *err);
} actions[] = {
    {"boot", "", 0, boot},
    {"restore", "", 0, restore},
    {"show", " FILE", 1, show},
    {"compare", " OLD NEW", 2, compare},
};

static bool is_for_output(const char *flag)
{
    return strcmp(flag, "json") == 0 || strcmp(flag, "output") == 0 || strcmp(flag, "svg") == 0;
}

static const struct action *find_action(const struct invocation *invocation)
{
    const struct action *action = actions;

    if (invocation->operand_count == 0)
        return action;
    while (strcmp(action->name, invocation->operands[0]) != 0) {
        if (++action < actions + ARRAY_SIZE(actions))
            continue;
        complain("bench has no action \"%s\"; use boot, restore, show or compare",
                 invocation->operands[0]);
        return NULL;
    }
    if (invocation->operand_count != 1 + action->file_count) {
        complain("write `thimble bench %s%s`", action->name, action->operands);
        return NULL;
    }
    for (size_t i = 0; action->file_count > 0 && i < invocation->flag_count; i++) {
        if (is_for_output(invocation->flags[i].name))
            continue;
        complain("--%s is only for boot and restore", invocation->flags[i].name);
        return NULL;
    }
    return action;
}

/* So that a mistyped path shows before the measurement. It changes no file. */
static bool can_write(const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    struct stat info;

    if (stat(path, &info) < 0)
        return errno == ENOENT && path[0] && copy && access(dirname(copy), W_OK) == 0;
    errno = EISDIR;
    return !S_ISDIR(info.st_mode) && access(path, W_OK) == 0;
}

static int write_output(const struct output *output, const char *path, const json_t *result)
{
    FILE *file = fopen(path, "we");

    if (file) {
        output->print(file, result);
        bool failed = ferror(file);
        if (fclose(file) == 0 && !failed)
            return 0;
    }
    return complain("cannot write %s: %m", path);
}

int main(int argc, char **argv)
{
    AUTO_INVOCATION struct invocation invocation;
    struct error err;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    const struct action *action = find_action(&invocation);
    if (!action)
        return EXIT_FAILED;
    for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
        const char *path = invocation_flag(&invocation, outputs[i].flag);

        if (path && !can_write(path))
            return complain("--%s: cannot write %s: %m", outputs[i].flag, path);
    }

    json_auto_t *result = action->run(&invocation, &err);
    if (!result)
        return launch_interruption() ? 128 + launch_interruption() : complain("%s", err.message);

    status = 0;
    for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
        const char *path = invocation_flag(&invocation, outputs[i].flag);

        if (path && write_output(&outputs[i], path, result) != 0)
            status = EXIT_FAILED;
    }
    (invocation_flag(&invocation, "json") ? result_print : table_print)(stdout, result);
    return fflush(stdout) != 0 || ferror(stdout) ? complain("cannot write the output: %m") : status;
}
