#include "host/runtime/host_cgroup.h"

#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/own_paths.h"
#include "host/common/spawn.h"
#include "host/common/values.h"
#include "host/runtime/oci_config.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#define MOUNT             "/sys/fs/cgroup"
#define DEFAULT_PERIOD_US 100000
#define EMPTYING_MS       30000
/* An engine that cleans up after its own crash allows 5 seconds for all. */
#define OWN_END_MS 2000

struct cgroup_value {
    char text[128];
};

static int open_control(const struct container *container, const char *name, int flags)
{
    char path[PATH_MAX];
    struct error ignored;

    if (path_format(path, &ignored, "%s/%s", container_text(container, "cgroup"), name) < 0)
        return -1;
    return open(path, flags | O_CLOEXEC);
}

static struct cgroup_value read_control(const struct container *container, const char *name)
{
    AUTO_CLOSE int fd = open_control(container, name, O_RDONLY);
    struct cgroup_value value = {0};

    read_full(fd, value.text, sizeof(value.text) - 1);
    return value;
}

static int write_control(const struct container *container, const char *name, const char *text,
                         struct error *err)
{
    AUTO_CLOSE int fd = open_control(container, name, O_WRONLY);

    if (fd < 0 || write_full(fd, text, strlen(text)) < 0)
        return error_host(err, "cannot set %s/%s to %s: %m", container_text(container, "cgroup"),
                          name, text);
    return 0;
}

static int write_number(const struct container *container, const char *name, uint64_t number,
                        struct error *err)
{
    struct cgroup_value value;

    snprintf(value.text, sizeof(value.text), "%llu", (unsigned long long)number);
    return write_control(container, name, value.text, err);
}

int host_cgroup_own_members(char path[PATH_MAX], struct error *err)
{
    AUTO_CLOSE int fd = open("/proc/self/cgroup", O_RDONLY | O_CLOEXEC);
    char text[PATH_MAX] = "\n";
    struct statfs system;

    read_full(fd, text + 1, sizeof(text) - 2);

    const char *line = strstr(text, "\n0::");
    if (!line || statfs(MOUNT, &system) < 0 || system.f_type != CGROUP2_SUPER_MAGIC)
        return error_host(err, MOUNT " is not cgroup v2, which thimble-runtime needs; boot the "
                                     "host with systemd.unified_cgroup_hierarchy=1");
    line += strlen("\n0::");
    return path_format(path, err, MOUNT "%.*s/cgroup.procs", (int)strcspn(line, "\n"), line);
}

/* systemd keeps the slice a-b.slice in a.slice, and PREFIX-NAME.scope in that. */
static int expand_systemd(const char *given, char path[PATH_MAX], struct error *err)
{
    AUTO_FREE char *copy = strdup(given);
    char *name = copy, *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");
    char above[PATH_MAX];

    if (!name)
        return error_config(
            err, "with --systemd-cgroup, write the cgroup %.200s as SLICE:PREFIX:NAME", given);
    const char *whole = slice[0] ? slice : "system.slice";
    strcpy(above, MOUNT);
    for (const char *end = whole; whole[0] != '-' && (end = strpbrk(end + 1, "-."));) {
        if (*end == '.' && strcmp(end, ".slice") != 0)
            continue;
        if (path_format(path, err, "%s/%.*s.slice", above, (int)(end - whole), whole) < 0)
            return -1;
        memcpy(above, path, strlen(path) + 1);
    }
    return path_format(path, err, "%s/%s-%s.scope", above, prefix, name);
}

/* Each cgroup on the way passes on the controllers that it has. */
static int make_with_parents(char *path)
{
    static const char *const controllers[] = {"+cpu", "+cpuset", "+memory", "+pids", "+io"};
    struct error ignored;
    char control[PATH_MAX];
    int result = 0;

    for (char *end = path + strlen(MOUNT); *end;) {
        path_format(control, &ignored, "%.*s/cgroup.subtree_control", (int)(end - path), path);
        for (size_t i = 0; i < ARRAY_SIZE(controllers); i++)
            write_text_file(control, controllers[i]);
        end = strchrnul(end + 1, '/');

        char separator = *end;
        *end = '\0';
        result = mkdir(path, 0755);
        *end = separator;
    }
    return result;
}

int host_cgroup_make(struct container *container, const json_t *config, struct error *err)
{
    const char *given = oci_text(config, "linux.cgroupsPath");
    char path[PATH_MAX];

    if (!given ? path_format(path, err, MOUNT "/thimble-%s", container_text(container, "key"))
        : container->call->systemd_cgroup
            ? expand_systemd(given, path, err)
            : path_format(path, err, MOUNT "/%s", given + (*given == '/')))
        return -1;
    if (strstr(path, "/.."))
        return error_config(err, "the cgroup %s has \"..\"; write it without", given);

    bool is_new = make_with_parents(path) == 0;
    if (!is_new && errno != EEXIST)
        return error_host(err, "cannot make the cgroup %s: %m", path);
    container_set(container, "cgroup", json_string(path));
    container_set(container, "owns_cgroup", json_boolean(is_new));
    return 0;
}

int host_cgroup_join(const struct container *container, struct error *err)
{
    return write_control(container, "cgroup.procs", "0", err);
}

/* "max" reads as 0. */
struct pod_limits host_cgroup_parent_limits(const struct container *container)
{
    struct cgroup_value cpu = read_control(container, "../cpu.max");
    char *rest;
    uint64_t quota_us = strtoull(cpu.text, &rest, 10), period_us = strtoull(rest, NULL, 10);

    return (struct pod_limits){strtoull(read_control(container, "../memory.max").text, NULL, 10),
                               period_us ? (quota_us + period_us - 1) / period_us : 0};
}

int host_cgroup_limit(const struct container *container, const json_t *resources,
                      uint64_t memory_bytes, struct error *err)
{
    json_int_t quota_us = oci_number(resources, "cpu.quota");
    json_int_t shares = oci_number(resources, "cpu.shares");
    const char *cpus = oci_text(resources, "cpu.cpus"), *nodes = oci_text(resources, "cpu.mems");
    struct cgroup_value most;

    snprintf(most.text, sizeof(most.text), "%lld %lld", quota_us,
             oci_number(resources, "cpu.period") ?: DEFAULT_PERIOD_US);
    /* Shares go from 2 to 262,144, and weights from 1 to 10,000. */
    uint64_t weight = 1 + (min_u64((uint64_t)shares, 262144) - 2) * 9999 / 262142;
    bool failed = (quota_us > 0 && write_control(container, "cpu.max", most.text, err) < 0) ||
                  (shares >= 2 && write_number(container, "cpu.weight", weight, err) < 0) ||
                  (cpus && write_control(container, "cpuset.cpus", cpus, err) < 0) ||
                  (nodes && write_control(container, "cpuset.mems", nodes, err) < 0) ||
                  (memory_bytes && write_number(container, "memory.max", memory_bytes, err) < 0);
    return failed ? -1 : 0;
}

/*
 * The container has ended, so its cgroup needs no memory any more. The child moves its parent out,
 * since containerd stops watching a cgroup that has once been empty.
 */
static void starve(const struct container *container, const char *outside)
{
    static char untouched[MIB];
    char parent[sizeof("2147483647")];
    struct error ignored;

    snprintf(parent, sizeof(parent), "%d", getppid());
    write_control(container, "memory.swap.max", "0", &ignored);
    if (write_text_file("/proc/self/oom_score_adj", "1000") == 0 &&
        write_text_file(outside, parent) == 0 &&
        write_control(container, "memory.max", "0", &ignored) == 0)
        explicit_bzero(untouched, sizeof(untouched));
}

/* With vm.panic_on_oom=2, the host would panic for a cgroup too. */
void host_cgroup_raise_out_of_memory(const struct container *container, const char *outside)
{
    AUTO_CLOSE int fd = open("/proc/sys/vm/panic_on_oom", O_RDONLY | O_CLOEXEC);
    char panics;

    if (read(fd, &panics, 1) != 1 || panics == '2' ||
        !json_is_true(json_object_get(container->state, "owns_cgroup")))
        return;

    pid_t child = fork_tied(SIGKILL);
    if (child == 0) {
        starve(container, outside);
        _exit(EXIT_SUCCESS);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

static bool await_empty(const struct container *container, uint64_t deadline_ns)
{
    AUTO_CLOSE int fd = open_control(container, "cgroup.events", O_RDONLY);
    struct cgroup_value events = {0};

    while (pread(fd, events.text, sizeof(events.text) - 1, 0) > 0 &&
           skip_prefix(events.text, "populated 1")) {
        if (poll_until(&(struct pollfd){fd, POLLPRI}, 1, deadline_ns) <= 0)
            return false;
    }
    return true;
}

int host_cgroup_remove(const struct container *container, struct error *err)
{
    const char *path = container_text(container, "cgroup");

    if (!json_is_true(json_object_get(container->state, "owns_cgroup")))
        return 0;
    if (!await_empty(container, deadline_after(container_is_lead(container) ? OWN_END_MS : 0))) {
        write_control(container, "cgroup.kill", "1", err);
        await_empty(container, deadline_after(EMPTYING_MS));
        /* Listing the guests removes the files of one whose keeper was killed. */
        if (container_is_lead(container))
            free(thimble_list(NULL));
    }
    if (rmdir(path) < 0 && errno != ENOENT)
        return error_host(err, "cannot remove the cgroup %s: %m; delete the container again", path);
    return 0;
}
