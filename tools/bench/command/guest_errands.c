#include "tools/bench/command/guest_errands.h"

#include "host/common/deadline.h"
#include "host/common/own_paths.h"
#include "tools/bench/result.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

/* A builder holds it from before the command that set it off returns. */
#define TEMPLATES_LOCK ERRAND_STATE "/.templates/lock"
#define RETRY_NS       (20 * NS_PER_MS)

/* A guest outlives a benchmark that is killed, by at most this many of the plan's timeouts. */
#define GUEST_LIFE_TIMEOUTS 10

static void add_guest_options(struct errand *errand, enum guest_start how, bool with_events)
{
    const struct bench_case *subject = errand->subject;
    const struct plan *plan = subject->plan;
    struct shell_words *command = &errand->command;

    command_add_flag(command, "--jail", "%s", plan->jail);
    if (with_events)
        command_add_words(command, "--events " ERRAND_EVENTS);
    if (how == START_CLONE) {
        command_add_words(command, "--from " ERRAND_SNAPSHOT);
        return;
    }
    if (how == START_COLD)
        command_add_words(command, "--cold");
    command_add_flag(command, "--cpus", "%" PRIu64, subject->cpus);
    command_add_flag(command, "--memory", "%" PRIu64 "M", subject->memory_bytes / MIB);
    if (plan->has_own_kernel)
        command_add_flag(command, "--kernel", "%s", subject->kernel->path);
    if (plan->cmdline[0])
        command_add_flag(command, "--cmdline", "%s", plan->cmdline);
    if (plan->rootfs[0])
        command_add_flag(command, "--rootfs", "%s", plan->rootfs);
    if (plan->scratch)
        command_add_flag(command, "--scratch", "%s", plan->scratch);
}

static void add_script(struct errand *errand, const char *script)
{
    if (script)
        command_add_flag(&errand->command, "-- sh -c", "%s", script);
    else
        command_add_words(&errand->command, "-- true");
}

void errand_init_run(struct errand *errand, const struct bench_case *subject, enum guest_start how,
                     bool with_events, const char *script)
{
    errand_init(errand, subject, subject->plan->rootfs[0] ? "run --no-entrypoint" : "run");
    add_guest_options(errand, how, with_events);
    add_script(errand, script);
}

void errand_init_exec(struct errand *errand, const struct bench_case *subject, const char *name,
                      const char *script)
{
    errand_init(errand, subject, "exec");
    command_add(&errand->command, "%s", name);
    add_script(errand, script);
}

void errand_init_fork(struct errand *errand, const struct bench_case *subject)
{
    errand_init(errand, subject, "fork " PARENT_NAME);
    errand->must_finish = true;
    for (size_t i = 0; i < subject->parallel; i++)
        command_add(&errand->command, GUEST_NAME, i);
}

int guests_start(const struct bench_case *subject, const char *name, enum guest_start how,
                 struct error *err)
{
    const struct plan *plan = subject->plan;
    AUTO_ERRAND struct errand start, setup;

    errand_init(&start, subject, "start");
    start.must_finish = true;
    add_guest_options(&start, how, true);
    command_add_flag(&start.command, "--timeout", "%" PRIu64 "ms",
                     min_u64(plan->timeout_ms, INT32_MAX) * GUEST_LIFE_TIMEOUTS);
    command_add(&start.command, "%s", name);
    errand_init_exec(&setup, subject, name, plan->setup);
    if (errand_run(&start, err) < 0)
        return -1;
    /* With no set-up, a parent has run `true`; but a workload is the first command. */
    if (how == START_CLONE || (plan->workload && !plan->setup))
        return 0;
    return errand_run(&setup, err) < 0 ? error_prefix(err, "the set-up") : 0;
}

pid_t guests_monitor_pid(const struct bench_case *subject, const char *name)
{
    AUTO_ERRAND struct errand list;
    struct error ignored;

    errand_init(&list, subject, "ls --json");
    list.keeps_stdout = true;
    json_auto_t *guests = errand_run(&list, &ignored) < 0 ? NULL : json_loads(list.output, 0, NULL);
    for (size_t i = 0; i < json_array_size(guests); i++) {
        if (strcmp(result_text(json_array_get(guests, i), "name"), name) == 0)
            return (pid_t)result_number(json_array_get(guests, i), "monitor_pid");
    }
    return 0;
}

/* Returns 1 if there were any. A guest that ends by itself meanwhile makes `stop` fail. */
static int stop_guests(const struct bench_case *subject, struct error *err)
{
    AUTO_ERRAND struct errand list, stop;
    struct error ignored;

    errand_init(&list, subject, "ls -q");
    errand_init(&stop, subject, "stop");
    list.keeps_stdout = list.must_finish = stop.must_finish = true;
    if (errand_run(&list, err) < 0)
        return -1;
    if (!list.output[0])
        return 0;
    for (char *rest = list.output, *name; (name = strsep(&rest, "\n"));)
        command_add(&stop.command, "%s", name);
    errand_run(&stop, &ignored);
    return 1;
}

static bool is_building_template(const struct bench_case *subject)
{
    char path[PATH_MAX];
    struct error ignored;

    if (path_format(path, &ignored, "%s/" TEMPLATES_LOCK, subject->directory) < 0)
        return false;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

int guests_end_all(const struct bench_case *subject, struct error *err)
{
    uint64_t deadline_ns = deadline_after(subject->plan->timeout_ms);
    int found;

    /* Not sleep_or_fail(): this must be done after a signal too. */
    while ((found = stop_guests(subject, err)) > 0 && !deadline_passed(deadline_ns))
        poll_until(NULL, 0, monotonic_ns() + RETRY_NS);
    if (found != 0)
        return found < 0 ? -1 : error_host(err, "--timeout passed before the guests had ended");
    while (is_building_template(subject)) {
        if (deadline_passed(deadline_ns))
            return error_host(err, "--timeout passed before the template was built");
        poll_until(NULL, 0, monotonic_ns() + RETRY_NS);
    }
    return 0;
}
