#include "tools/bench/plan.h"

#include "base/units.h"
#include "host/common/own_paths.h"
#include "host/common/values.h"
#include "tools/bench/host_facts.h"
#include "tools/bench/monitors/monitor_driver.h"

#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define CPUS_MAX 32

typedef int value_parser(const char *text, uint64_t *value, struct error *err);

static int parse_cpus(const char *text, uint64_t *value, struct error *err)
{
    return parse_number(text, 1, CPUS_MAX, value, err);
}

static int parse_parallel(const char *text, uint64_t *value, struct error *err)
{
    return parse_number(text, 1, PLAN_PARALLEL_MAX, value, err);
}

static int parse_memory(const char *text, uint64_t *value, struct error *err)
{
    if (parse_size(text, value, err) < 0)
        return -1;
    return *value && *value % MIB == 0 ? 0 : error_arguments(err, "give a whole number of MiB");
}

static int parse_start(const char *text, uint64_t *value, struct error *err)
{
    for (*value = 0; *value < STARTS; ++*value) {
        if (strcmp(text, start_kinds[*value].name) == 0)
            return 0;
    }
    return error_arguments(err, "\"%.100s\" is no start; use cold, template, clone or fork", text);
}

static int too_many(struct error *err)
{
    return error_arguments(err, "there is room for %d; measure the rest in another run",
                           PLAN_CHOICES_MAX);
}

static int parse_sweep(const char *list, value_parser *parse, struct sweep *sweep,
                       struct error *err)
{
    AUTO_FREE char *copy = strdup(list);

    if (!copy)
        return error_host(err, "out of memory");
    sweep->count = 0;
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        if (sweep->count == PLAN_CHOICES_MAX)
            return too_many(err);
        if (parse(item, &sweep->values[sweep->count++], err) < 0)
            return -1;
    }
    return 0;
}

static int add_kernel(struct plan *plan, const char *path, struct error *err)
{
    if (plan->kernel_count == PLAN_CHOICES_MAX)
        return too_many(err);

    struct bench_kernel *kernel = &plan->kernels[plan->kernel_count++];
    if (path_absolute(path, NULL, kernel->path, err) < 0)
        return -1;
    return host_hash_file(kernel->path, kernel->sha256, err);
}

static int use_program(struct bench_monitor *monitor, const char *program, struct error *err)
{
    if ((strchr(program, '/') ? path_absolute(program, NULL, monitor->path, err)
                              : path_format(monitor->path, err, "%s", program)) < 0)
        return -1;
    return host_program_version(monitor->path, monitor->version, sizeof(monitor->version), err);
}

static int add_peer(struct plan *plan, const char *text, struct error *err)
{
    static const struct monitor_driver *const drivers[] = {&qemu_driver, &firecracker_driver,
                                                           &jailer_driver, &thimble_driver};

    if (plan->monitor_count == PLAN_CHOICES_MAX)
        return too_many(err);

    struct bench_monitor *monitor = &plan->monitors[plan->monitor_count++];
    for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
        const char *rest = skip_prefix(text, drivers[i]->name);

        if (!rest || (rest[0] && rest[0] != '='))
            continue;
        monitor->driver = drivers[i];
        if (plan->benchmark == BENCHMARK_FIRST_INSTRUCTION && drivers[i] == &qemu_driver)
            return error_arguments(err, "QEMU's first instruction is its firmware's; leave it out");
        if (rest[0])
            return use_program(monitor, rest + 1, err);
        for (const char *const *program = drivers[i]->programs; *program; program++) {
            if (use_program(monitor, *program, err) == 0)
                return 0;
        }
        return error_config(err, "%s is not in PATH; install it, or write %s=PATH",
                            drivers[i]->programs[0], drivers[i]->name);
    }
    return error_arguments(err, "\"%.100s\" is no peer; use qemu, firecracker, jailer or thimble",
                           text);
}

static int add_device(struct plan *plan, const char *text, struct error *err)
{
    const char *tap = skip_prefix(text, "tap=");

    if (strcmp(text, "disk") == 0)
        plan->disk = true;
    else if (strcmp(text, "vsock") == 0)
        plan->vsock = true;
    else if (tap && tap[0] && strlen(tap) < IFNAMSIZ && !strchr(tap, ','))
        plan->tap = tap;
    else
        return error_arguments(err, "\"%.100s\" is no device; use disk, vsock or tap=NAME", text);
    return 0;
}

static int take_flag(struct plan *plan, const char *name, const char *value, struct error *err)
{
    if (strcmp(name, "runs") == 0)
        return parse_number(value, 1, PLAN_RUNS_MAX, &plan->runs, err);
    if (strcmp(name, "timeout") == 0)
        return parse_time(value, &plan->timeout_ms, err);
    if (strcmp(name, "cpus") == 0)
        return parse_sweep(value, parse_cpus, &plan->cpus, err);
    if (strcmp(name, "memory") == 0)
        return parse_sweep(value, parse_memory, &plan->memory_bytes, err);
    if (strcmp(name, "parallel") == 0)
        return parse_sweep(value, parse_parallel, &plan->parallel, err);
    if (strcmp(name, "start") == 0)
        return parse_sweep(value, parse_start, &plan->starts, err);
    if (strcmp(name, "rootfs") == 0)
        return path_absolute(value, NULL, plan->rootfs, err);
    if (strcmp(name, "kernel") == 0)
        return add_kernel(plan, value, err);
    if (strcmp(name, "peer") == 0)
        return add_peer(plan, value, err);
    return strcmp(name, "device") == 0 ? add_device(plan, value, err) : 0;
}

/* A label names the monitor or the way to start, and whatever else differs between the cases. */
static void write_label(struct bench_case *subject)
{
    const struct plan *plan = subject->plan;
    const struct bench_monitor *monitor = subject->monitor;
    FILE *label = fmemopen(subject->label, sizeof(subject->label), "w");

    if (!label)
        return;
    fputs(benchmark_is_of_command(plan->benchmark) ? start_kinds[subject->start].label
                                                   : monitor->driver->title,
          label);
    if (case_is_peer(subject) && monitor->driver == &thimble_driver)
        fprintf(label, " peer %td", monitor - plan->monitors);
    else if (case_is_peer(subject) && monitor->version[0])
        fprintf(label, " %s", monitor->version);
    if (plan->kernel_count > 1)
        fprintf(label, ", kernel %td", subject->kernel - plan->kernels + 1);
    if (plan->cpus.count > 1)
        fprintf(label, ", %" PRIu64 " vCPU%s", subject->cpus, subject->cpus > 1 ? "s" : "");
    if (plan->memory_bytes.count > 1)
        fprintf(label, ", %" PRIu64 " MiB", subject->memory_bytes / MIB);
    if (plan->parallel.count > 1 || subject->parallel > 1)
        fprintf(label, ", %" PRIu64 " at once", subject->parallel);
    fclose(label);
}

/* Every combination. A case's number has a digit for each dimension, the monitor's the lowest. */
static int list_cases(struct plan *plan, struct error *err)
{
    enum {
        MONITOR,
        START,
        PARALLEL,
        MEMORY,
        CPUS,
        KERNEL,
        DIMENSIONS
    };
    const size_t sizes[DIMENSIONS] = {plan->monitor_count,  plan->starts.count,
                                      plan->parallel.count, plan->memory_bytes.count,
                                      plan->cpus.count,     plan->kernel_count};
    size_t count = 1;

    for (size_t i = 0; i < DIMENSIONS; i++)
        count *= sizes[i];
    if (count > PLAN_CASES_MAX)
        return error_arguments(err, "that makes %zu cases, and the limit is %d; shorten a list",
                               count, PLAN_CASES_MAX);

    for (plan->case_count = 0; plan->case_count < count; plan->case_count++) {
        struct bench_case *subject = &plan->cases[plan->case_count];
        size_t digits[DIMENSIONS];

        for (size_t i = 0, weight = 1; i < DIMENSIONS; weight *= sizes[i++]) {
            digits[i] = plan->case_count / weight % sizes[i];
            if (digits[i] && !subject->relative)
                subject->relative = subject - digits[i] * weight;
        }
        subject->plan = plan;
        subject->monitor = &plan->monitors[digits[MONITOR]];
        subject->kernel = &plan->kernels[digits[KERNEL]];
        subject->start = (enum guest_start)plan->starts.values[digits[START]];
        subject->cpus = plan->cpus.values[digits[CPUS]];
        subject->memory_bytes = plan->memory_bytes.values[digits[MEMORY]];
        subject->parallel = plan->parallel.values[digits[PARALLEL]];
        write_label(subject);
        if (plan->tap && subject->parallel > 1)
            return error_arguments(err, "guests cannot share a tap; leave out it or --parallel");
    }
    return 0;
}

bool plan_has_other_monitors(const struct plan *plan)
{
    for (size_t i = 0; i < plan->monitor_count; i++) {
        if (plan->monitors[i].driver != &thimble_driver)
            return true;
    }
    return false;
}

static int find_guest_files(struct plan *plan, struct error *err)
{
    char path[PATH_MAX];

    /* Its kernel is written when there is a directory for that. */
    if (plan->benchmark == BENCHMARK_FIRST_INSTRUCTION) {
        plan->kernel_count = 1;
        return 0;
    }
    if (!benchmark_is_of_command(plan->benchmark) &&
        installed_path("share/thimble/bench.cpio", plan->initrd, err) < 0)
        return -1;
    plan->has_own_kernel = plan->kernel_count > 0;
    if (plan->has_own_kernel)
        return 0;
    if (plan_has_other_monitors(plan))
        return error_arguments(err, "other monitors cannot boot Thimble's default kernel; give "
                                    "--kernel one that all can, which `./dev kernel peers` builds");
    return installed_path("share/thimble/vmlinux", path, err) < 0 ? -1
                                                                  : add_kernel(plan, path, err);
}

static int find_programs(struct plan *plan, struct error *err)
{
    for (size_t i = 0; i < plan->monitor_count; i++) {
        if (plan->monitors[i].driver == &jailer_driver &&
            jailer_find_firecracker(plan, &plan->monitors[i], err) < 0)
            return -1;
    }
    return installed_path(benchmark_is_of_command(plan->benchmark) ? "bin/thimble" : MONITOR_PATH,
                          plan->monitors[0].path, err);
}

static int take_flags(struct plan *plan, const struct invocation *invocation, struct error *err)
{
    const char *cmdline = invocation_flag(invocation, "cmdline");
    const char *jail = invocation_flag(invocation, "jail");

    plan->cmdline = cmdline ? cmdline : "";
    plan->jail = jail ? jail : "auto";
    plan->setup = invocation_flag(invocation, "setup");
    plan->scratch = invocation_flag(invocation, "scratch");
    plan->huge_pages = invocation_flag(invocation, "hugepages");
    plan->initcalls = invocation_flag(invocation, "initcalls");
    if (strlen(plan->cmdline) > PLAN_CMDLINE_MAX || strchr(plan->cmdline, '\n'))
        return error_arguments(err, "--cmdline takes one line of up to %d bytes", PLAN_CMDLINE_MAX);
    if (strcmp(plan->jail, "auto") != 0 && strcmp(plan->jail, "strict") != 0)
        return error_arguments(err, "--jail is auto or strict");

    for (size_t i = 0; i < invocation->flag_count; i++) {
        const struct given *flag = &invocation->flags[i];

        if (take_flag(plan, flag->name, flag->value, err) < 0)
            return error_prefix(err, "--%s", flag->name);
    }
    return 0;
}

int plan_make(struct plan *plan, const struct invocation *invocation, enum benchmark benchmark,
              struct error *err)
{
    plan->benchmark = benchmark;
    plan->workload = benchmark == BENCHMARK_WORKLOAD ? invocation->operands[1] : NULL;
    plan->runs = 30;
    plan->timeout_ms = 60000;
    plan->starts = (struct sweep){{START_COLD, START_TEMPLATE, START_CLONE, START_FORK},
                                  benchmark_is_of_command(benchmark) ? STARTS : 1};
    plan->cpus = plan->parallel = (struct sweep){{1}, 1};
    plan->memory_bytes = (struct sweep){{128 * MIB}, 1};
    plan->monitors[plan->monitor_count++] =
        (struct bench_monitor){&thimble_driver, .version = THIMBLE_VERSION};
    if (take_flags(plan, invocation, err) < 0 || find_guest_files(plan, err) < 0 ||
        list_cases(plan, err) < 0)
        return -1;
    return find_programs(plan, err);
}
