#include "host/runtime/pod_guest.h"

#include "host/common/own_paths.h"
#include "host/lib/guest_config.h"
#include "host/runtime/grants.h"
#include "host/runtime/host_cgroup.h"
#include "host/runtime/oci_config.h"
#include "host/runtime/pod_network.h"
#include "protocol/pod.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_POLICY_PATH "/etc/thimble/runtime.json"
#define KERNEL_PATH         "share/thimble/vmlinux-full"
#define ROOT_PATH           "share/thimble/pod.img"
#define DEFAULT_MEMORY      "1G"

/*
 * What a guest needs beside its containers: inside, for its kernel; and on the host, for the
 * monitor and the helpers. The RuntimeClass's overhead is their sum. Each also grows with the
 * memory, by the tables that describe its pages.
 */
#define KERNEL_RESERVE_BYTES (64 * MIB)
#define KERNEL_RESERVE_SHARE 32
#define HOST_RESERVE_BYTES   (32 * MIB)
#define HOST_RESERVE_SHARE   128

static int set_option(thimble_config *config, const char *name, const char *value,
                      struct error *err)
{
    struct thimble_error error;

    return thimble_config_set(config, name, value, &error) < 0 ? error_import(err, &error) : 0;
}

static int load_policy(thimble_config *config, const char *given, struct error *err)
{
    static const char allowed[] = " cpus cpu memory scratch kernel cmdline jail cold label ";
    const char *path = given ?: DEFAULT_POLICY_PATH;
    const struct thimble_option *option;
    struct thimble_error error;
    char word[64];

    if (!given && access(path, F_OK) < 0)
        return 0;
    if (thimble_config_load_policy(config, path, &error) < 0)
        return error_import(err, &error);
    for (size_t i = 0; (option = thimble_config_option(i)); i++) {
        snprintf(word, sizeof(word), " %s ", option->name);
        if (config_has(config, option->name) && !strstr(allowed, word))
            return error_config(err, "policy %s: a pod cannot have \"%s\"; use only:%.*s", path,
                                option->name, (int)strlen(allowed) - 1, allowed);
    }
    return 0;
}

static int size_from_pod(const struct container *lead, struct pod_limits *size, struct error *err)
{
    *size = host_cgroup_parent_limits(lead);
    if (size->memory_bytes && size->memory_bytes < KERNEL_RESERVE_BYTES + HOST_RESERVE_BYTES)
        return error_config(err, "the pod's memory limit is too low for a guest; raise it by "
                                 "96Mi, as the overhead in Thimble's RuntimeClass does");
    if (size->memory_bytes)
        size->memory_bytes -= HOST_RESERVE_BYTES + size->memory_bytes / HOST_RESERVE_SHARE;
    return 0;
}

/* An image may claim to be a sandbox, so the lead's own limits come first, and always apply. */
static int settle_size(const struct container *lead, const json_t *config, struct pod_limits *size,
                       struct error *err)
{
    const json_t *resources = oci_at(config, "linux.resources");
    json_int_t limit_bytes = oci_number(resources, "memory.limit");
    json_int_t quota_us = oci_number(resources, "cpu.quota");
    json_int_t period_us = oci_number(resources, "cpu.period");
    uint64_t host_bytes = 0;

    *size = (struct pod_limits){0};
    if (oci_is_sandbox(config) && limit_bytes <= 0 && size_from_pod(lead, size, err) < 0)
        return -1;
    if (quota_us > 0 && period_us > 0)
        size->cpus = 1 + (uint64_t)((quota_us - 1) / period_us);
    else if (!size->cpus && oci_text(resources, "cpu.cpus"))
        size->cpus = SETTINGS_CPUS_MAX; /* As many as this process may then run on. */
    if (limit_bytes > 0) {
        size->memory_bytes = (uint64_t)limit_bytes + KERNEL_RESERVE_BYTES +
                             (uint64_t)limit_bytes / KERNEL_RESERVE_SHARE;
        host_bytes =
            size->memory_bytes + HOST_RESERVE_BYTES + size->memory_bytes / HOST_RESERVE_SHARE;
    }
    return host_cgroup_limit(lead, resources, host_bytes, err);
}

static int set_size(thimble_config *config, struct pod_limits size, struct error *err)
{
    char cpus[32], memory[32];
    cpu_set_t usable;
    uint64_t most = sched_getaffinity(0, sizeof(usable), &usable) < 0
                        ? SETTINGS_CPUS_MAX
                        : min_u64((uint64_t)CPU_COUNT(&usable), SETTINGS_CPUS_MAX);

    snprintf(cpus, sizeof(cpus), "%u", (unsigned)min_u64(size.cpus, most));
    /* Whole huge pages. */
    snprintf(memory, sizeof(memory), "%llu",
             (unsigned long long)(align_down(size.memory_bytes, 2 * MIB) / MIB));
    if (size.cpus && set_option(config, "cpus", cpus, err) < 0)
        return -1;
    if (!size.memory_bytes && config_has(config, "memory"))
        return 0;
    return set_option(config, "memory", size.memory_bytes ? memory : DEFAULT_MEMORY, err);
}

static int set_files(thimble_config *config, const struct container *lead, struct error *err)
{
    char path[PATH_MAX], text[PATH_MAX];

    if (!config_has(config, "kernel")) {
        if (installed_path(KERNEL_PATH, path, err) < 0)
            return error_prefix(err, "a pod needs the full kernel, which `./dev build --pods` "
                                     "adds to a checkout");
        if (set_option(config, "kernel", path, err) < 0)
            return -1;
    }
    if (installed_path(ROOT_PATH, path, err) < 0 || set_option(config, "rootfs", path, err) < 0 ||
        grants_path(lead, path, err) < 0 || path_format(text, err, "%s:" POD_GRANTS, path) < 0)
        return -1;
    if (mkdir(path, S_IRWXU) < 0)
        return error_host(err, "cannot make %s: %m", path);
    return set_option(config, "volume", text, err);
}

static void free_config(thimble_config **config)
{
    thimble_config_free(*config);
}

thimble_guest *pod_guest_start(struct container *lead, const json_t *config, const char *outside,
                               struct error *err)
{
    struct thimble_error error;
    __attribute__((cleanup(free_config))) thimble_config *options = thimble_config_new(&error);
    char label[sizeof("container=") + NAME_MAX];
    struct pod_limits size;

    snprintf(label, sizeof(label), "container=%s", container_text(lead, "id"));
    if (options &&
        (load_policy(options, lead->call->policy, err) < 0 ||
         settle_size(lead, config, &size, err) < 0 || set_size(options, size, err) < 0 ||
         set_files(options, lead, err) < 0 || set_option(options, "label", label, err) < 0 ||
         set_option(options, "net", "tap=" POD_TAP, err) < 0))
        return NULL;
    if (options)
        wire_add_text(&options->settings, SETTINGS_POD_KEY, outside);

    thimble_guest *guest = options ? thimble_start(options, THIMBLE_START_ONE_SHOT, &error) : NULL;
    if (guest)
        container_set(lead, "guest", json_string(thimble_name(guest)));
    else
        error_import(err, &error);
    return guest;
}

thimble_guest *pod_guest_open(const struct container *container, struct error *err)
{
    struct thimble_error error;
    thimble_guest *guest = thimble_open(container_text(container, "guest") ?: "", &error);

    if (!guest)
        error_set(err, ERROR_HOST, "cannot reach the pod's guest: %s", error.message);
    return guest;
}

json_t *pod_guest_inspect(thimble_guest *guest, struct error *err)
{
    struct thimble_error error = {THIMBLE_ERROR_HOST, "out of memory"};
    AUTO_FREE char *text = thimble_inspect(guest, &error);
    json_t *facts = text ? json_loads(text, 0, NULL) : NULL;

    if (!facts)
        error_import(err, &error);
    return facts;
}

pid_t pod_guest_process(const json_t *facts, const char *program, struct error *err)
{
    const json_t *processes = oci_at(facts, "processes");

    for (size_t i = 0; i < json_array_size(processes); i++) {
        if (oci_text_is(json_array_get(processes, i), "program", program))
            return (pid_t)oci_number(json_array_get(processes, i), "pid");
    }
    return error_host(err, "the pod's %s has ended", program);
}

thimble_process *pod_guest_exec(thimble_guest *guest, const char *const *argv,
                                const char *const *options, struct error *err)
{
    struct thimble_error error;
    thimble_command *command = thimble_command_new(argv, &error);
    bool is_ready = command;

    for (; is_ready && options[0]; options += 2)
        is_ready = thimble_command_set(command, options[0], options[1], &error) == 0;

    thimble_process *process = is_ready ? thimble_exec(guest, command, &error) : NULL;
    thimble_command_free(command);
    if (!process)
        error_import(err, &error);
    return process;
}

/* Keeps the start of stdout and of stderr, in zeroed buffers of POD_ANSWER_BYTES. */
static int collect(thimble_process *process, char *const kept[2], struct thimble_status *status,
                   struct thimble_error *error)
{
    size_t lengths[2] = {0}, length;
    char chunk[4 * KIB];
    int event;

    while ((event = thimble_process_read(process, chunk, sizeof(chunk), &length, -1, error)) >= 0 &&
           event != THIMBLE_EVENT_EXIT) {
        size_t stream = event == THIMBLE_EVENT_STDERR;

        length = min_u64(length, POD_ANSWER_BYTES - 1 - lengths[stream]);
        memcpy(kept[stream] + lengths[stream], chunk, length);
        lengths[stream] += length;
    }
    return event < 0 ? -1 : thimble_process_status(process, status, error);
}

int pod_guest_call(thimble_guest *guest, const char *const *argv, const char *timeout,
                   char **answer, struct error *err)
{
    AUTO_FREE char *output = calloc(1, POD_ANSWER_BYTES);
    AUTO_FREE char *complaint = calloc(1, POD_ANSWER_BYTES);
    struct thimble_status status;
    struct thimble_error error;

    if (!output || !complaint)
        return error_memory(err);

    thimble_process *process = pod_guest_exec(guest, argv, POD_ARGV("timeout", timeout), err);
    if (!process)
        return -1;

    int result = collect(process, (char *[]){output, complaint}, &status, &error);
    thimble_process_close(process);
    if (result < 0)
        return error_import(err, &error);
    if (status.timed_out)
        return error_guest(err, "the pod's guest has not answered for %s; delete the pod", timeout);
    if (status.code != 0)
        return error_guest(err, "%.*s",
                           (int)strcspn(complaint[0] ? complaint : status.message, "\n"),
                           complaint[0] ? complaint : status.message);
    if (answer) {
        *answer = output;
        output = NULL;
    }
    return 0;
}
