/* `thimble bench`: times how guests start. docs/bench.md has the method. */
#include "tools/bench/compare.h"
#include "tools/bench/interruption.h"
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
    {"peer", "PEER[=PATH]", "take turns with qemu, firecracker, jailer or thimble; repeatable"},
    {"initcalls", NULL, "rank the guest's initcalls"},
    {"start", "HOW[,HOW]...", "cold, template, clone or fork (all four)"},
    {"rootfs", "PATH", "the image of the guests of run and workload (BusyBox)"},
    {"scratch", "SIZE", "give those guests a scratch disk"},
    {"setup", "COMMAND", "a shell command for the guest that is then saved or forked"},
    {"timeout", "TIME", "give up if one run takes so long (60s)"},
    {"json", NULL, "print the result as JSON instead of a table"},
    {"output", "FILE", "also save the result as JSON"},
    {"svg", "FILE", "also draw it as a timeline"},
    {0},
};

static const struct syntax syntax = {
    "[ACTION...]",
    "Time how guests start, beside other monitors if asked. Every combination of the lists\n"
    "is a case.\n\n"
    "Actions:\n"
    "  boot               from the monitor's exec to init's first line; the default\n"
    "  restore            from the monitor's exec to a clone's first reply\n"
    "  first-instruction  from the monitor's exec to the guest's first instructions\n"
    "  run                the thimble command: a cold boot, a template, a clone and a fork\n"
    "  workload COMMAND   a shell command, in a guest started in each of those ways\n"
    "  show FILE          a saved result\n"
    "  compare OLD NEW    two saved results",
    flags, .most = 3};

static const struct output {
    const char *flag;
    void (*print)(FILE *file, const json_t *result);
} outputs[] = {{"output", result_print}, {"svg", timeline_print}};

/* The actions are the benchmarks, and then these. */
enum {
    ACTION_SHOW = BENCHMARKS,
    ACTION_COMPARE,
    ACTIONS
};

static const struct action_operands {
    const char *text;
    size_t count;
} action_operands[ACTIONS] = {
    [BENCHMARK_WORKLOAD] = {"COMMAND", 1},
    [ACTION_SHOW] = {"FILE", 1},
    [ACTION_COMPARE] = {"OLD NEW", 2},
};

#define FOR_ALL      (BIT(ACTIONS) - 1)
#define FOR_TIMING   (BIT(BENCHMARKS) - 1)
#define FOR_COMMAND  (BIT(BENCHMARK_RUN) | BIT(BENCHMARK_WORKLOAD))
#define FOR_MONITORS (FOR_TIMING & ~FOR_COMMAND)
#define FOR_LINUX    (FOR_TIMING & ~BIT(BENCHMARK_FIRST_INSTRUCTION))

/* The actions that take a flag. One that is not listed is for every benchmark. */
static const struct flag_scope {
    const char *flag;
    uint64_t actions;
} flag_scopes[] = {
    {"kernel", FOR_LINUX},
    {"cmdline", FOR_LINUX},
    {"parallel", FOR_TIMING & ~BIT(BENCHMARK_WORKLOAD)},
    {"device", FOR_MONITORS},
    {"peer", FOR_MONITORS},
    {"hugepages", FOR_MONITORS & ~BIT(BENCHMARK_RESTORE)},
    {"initcalls", BIT(BENCHMARK_BOOT)},
    {"start", FOR_COMMAND},
    {"rootfs", FOR_COMMAND},
    {"scratch", FOR_COMMAND},
    {"setup", FOR_COMMAND},
    {"json", FOR_ALL},
    {"output", FOR_ALL},
    {"svg", FOR_ALL},
};

static const char *action_name(int action)
{
    if (action < BENCHMARKS)
        return benchmark_kinds[action].name;
    return action == ACTION_SHOW ? "show" : "compare";
}

/* As "boot, restore or run". */
static void list_actions(uint64_t actions, char *text, size_t size)
{
    size_t length = 0;

    for (int action = 0; action < ACTIONS && length < size; action++) {
        const char *separator = actions >> action == 1 ? " or " : ", ";

        if (actions & BIT(action))
            length += (size_t)snprintf(text + length, size - length, "%s%s",
                                       length ? separator : "", action_name(action));
    }
}

static uint64_t actions_with_flag(const char *flag)
{
    for (size_t i = 0; i < ARRAY_SIZE(flag_scopes); i++) {
        if (strcmp(flag_scopes[i].flag, flag) == 0)
            return flag_scopes[i].actions;
    }
    return FOR_TIMING;
}

static int find_action(const struct invocation *invocation, struct error *err)
{
    const char *name = invocation->operand_count > 0 ? invocation->operands[0] : "boot";
    char list[128];
    int action = 0;

    while (action < ACTIONS && strcmp(action_name(action), name) != 0)
        action++;
    if (action == ACTIONS) {
        list_actions(FOR_ALL, list, sizeof(list));
        return error_arguments(err, "bench has no action \"%.100s\"; use %s", name, list);
    }

    const struct action_operands *operands = &action_operands[action];
    if (max_u64(invocation->operand_count, 1) != 1 + operands->count)
        return error_arguments(err, "write `thimble bench %s%s%s`", name, operands->text ? " " : "",
                               operands->text ? operands->text : "");
    for (size_t i = 0; i < invocation->flag_count; i++) {
        const char *flag = invocation->flags[i].name;

        if (actions_with_flag(flag) & BIT(action))
            continue;
        list_actions(actions_with_flag(flag), list, sizeof(list));
        return error_arguments(err, "--%s is only for the action %s", flag, list);
    }
    return action;
}

static json_t *act(int action, const struct invocation *invocation, struct error *err)
{
    if (action == ACTION_SHOW)
        return result_load(invocation->operands[1], err);
    if (action == ACTION_COMPARE) {
        json_auto_t *old = result_load(invocation->operands[1], err);
        json_auto_t *new = old ? result_load(invocation->operands[2], err) : NULL;

        return new ? compare_results(old, new, err) : NULL;
    }

    AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));
    if (!plan) {
        error_host(err, "out of memory");
        return NULL;
    }
    return plan_make(plan, invocation, (enum benchmark)action, err) < 0 ? NULL : measure(plan, err);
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
    int action = find_action(&invocation, &err);
    if (action < 0)
        return complain("%s", err.message);
    for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
        const char *path = invocation_flag(&invocation, outputs[i].flag);

        if (path && !can_write(path))
            return complain("--%s: cannot write %s: %m", outputs[i].flag, path);
    }

    json_auto_t *exact = act(action, &invocation, &err);
    if (!exact)
        return interruption_signal() ? 128 + interruption_signal() : complain("%s", err.message);
    json_auto_t *result = result_as_saved(exact);
    if (!result)
        return complain("out of memory");

    status = 0;
    for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
        const char *path = invocation_flag(&invocation, outputs[i].flag);

        if (path && write_output(&outputs[i], path, result) != 0)
            status = EXIT_FAILED;
    }
    (invocation_flag(&invocation, "json") ? result_print : table_print)(stdout, result);
    return fflush(stdout) != 0 || ferror(stdout) ? complain("cannot write the output: %m") : status;
}
