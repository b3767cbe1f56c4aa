/* `create`, and the life of the stand-in that it leaves. */
#include "host/common/json_values.h"
#include "host/common/own_paths.h"
#include "host/common/values.h"
#include "host/runtime/hooks.h"
#include "host/runtime/host_cgroup.h"
#include "host/runtime/oci_config.h"
#include "host/runtime/oci_translate.h"
#include "host/runtime/pod_network.h"
#include "host/runtime/port_forward.h"
#include "host/runtime/stand_in.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define OWN_NETWORK "/proc/self/ns/net"

struct creation {
    const json_t *config;
    struct container *container, *lead; /* The same for a pod's first container. */
    struct stand_in stand_in;
    thimble_guest *guest;
    char outside[PATH_MAX]; /* For SETTINGS_POD_KEY. */
};

static int found_pod(struct creation *creation, const char *network_path, struct error *err)
{
    struct container *lead = creation->lead = creation->container;
    struct stat network;

    /* That is another runtime's container, which would lose its interface to the guest. */
    if (network_path && skip_prefix(network_path, "/proc/"))
        return error_config(err,
                            "a guest cannot share the network of a container outside it (%s); run "
                            "both containers with thimble-runtime",
                            network_path);
    if (pod_network_enter(network_path, err) < 0 || pod_network_add_tap(err) < 0)
        return -1;
    if (stat(OWN_NETWORK, &network) < 0)
        return error_host(err, "cannot find " OWN_NETWORK ": %m");
    container_set(lead, "lead", json_string(container_text(lead, "id")));
    container_set(lead, "network", json_integer((json_int_t)network.st_ino));
    container_set(lead, "network_path", json_text(network_path));
    if (container_save(lead, err) < 0)
        return -1;
    creation->guest = pod_guest_start(lead, creation->config, creation->outside, err);
    return creation->guest ? 0 : -1;
}

/* No annotation has a say in this, so none can lead a container into another pod's guest. */
static int find_pod(struct creation *creation, struct error *err)
{
    struct container *container = creation->container, *lead = creation->lead;
    const char *network_path = oci_text(oci_namespace(creation->config, "network"), "path");
    uint64_t network = network_path ? pod_network_identify(network_path, err) : 0;

    if (network_path && !network)
        return -1;
    if (!network || !container_find_lead(container->call, network, lead))
        return found_pod(creation, network_path, err);
    container_set(container, "lead", json_string(container_text(lead, "id")));
    container_set(container, "guest", json_string(container_text(lead, "guest")));
    creation->guest = pod_guest_open(container, err);
    return creation->guest ? 0 : -1;
}

/*
 * The monitor has the pod's memory, and starts with the sandbox's all but exemption from the OOM
 * killer. So it takes the place of the pod's most exposed container.
 */
static void expose_monitor(const json_t *facts, json_int_t score)
{
    char path[sizeof("/proc/-9223372036854775808/oom_score_adj")], text[sizeof("-1000\n")] = "";

    snprintf(path, sizeof(path), "/proc/%lld/oom_score_adj", oci_number(facts, "monitor_pid"));

    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    if (pread(fd, text, sizeof(text) - 1, 0) > 0 && strtol(text, NULL, 10) < score)
        dprintf(fd, "%lld", score);
}

static int furnish(struct creation *creation, struct shared_memory *memory, struct error *err)
{
    struct container *container = creation->container;
    json_auto_t *facts = pod_guest_inspect(creation->guest, err);
    pid_t helper_pid = facts ? pod_guest_process(facts, "thimble-share", err) : -1;
    struct grants grants;

    if (helper_pid < 0 || container_save(container, err) < 0 ||
        container_enrol(container, creation->lead, err) < 0)
        return -1;
    expose_monitor(facts, oci_number(creation->config, "process.oomScoreAdj"));

    json_auto_t *config = grants_open(&grants, container, creation->lead, helper_pid, err) < 0
                              ? NULL
                              : oci_translate(creation->config, &grants, memory, err);
    grants_close(&grants);
    return config ? grants_put_json(creation->lead, container_text(container, "key"), config, err)
                  : -1;
}

static int create_in_guest(struct creation *creation, struct error *err)
{
    struct container *container = creation->container;
    const char *key = container_text(container, "key");
    struct shared_memory memory = {0};

    container_set_own_pid(container);
    if (host_cgroup_make(container, creation->config, err) < 0 ||
        container_save(container, err) < 0 || host_cgroup_join(container, err) < 0 ||
        stand_in_prepare(&creation->stand_in, container->call, oci_at(creation->config, "process"),
                         err) < 0)
        return -1;
    /* Paths in the configuration may be relative to the bundle. */
    if (chdir(container_text(container, "bundle")) < 0)
        return error_host(err, "cannot enter the bundle: %m");
    if (find_pod(creation, err) < 0 || furnish(creation, &memory, err) < 0)
        return -1;

    pid_t pid = stand_in_launch(
        &creation->stand_in, creation->guest,
        POD_ARGV(POD_TOOL, "create", key, memory.name[0] ? memory.name : NULL, memory.size_bytes),
        key, err);
    if (pid < 0)
        return -1;
    container_set(container, "guest_pid", json_integer(pid));
    container_set(container, "status", json_string("created"));
    return chdir("/") < 0 ? error_host(err, "cannot leave the bundle: %m")
                          : container_save(container, err);
}

static bool ran_out_of_memory(thimble_guest *guest, const char *key)
{
    AUTO_FREE char *answer = NULL;
    struct error ignored;

    return pod_guest_call(guest, POD_ARGV(POD_TOOL, "finish", key), "10s", &answer, &ignored) ==
               0 &&
           strstr(answer, POD_OUT_OF_MEMORY);
}

/* All that the container has written is on the host by the time that the engine hears of its end.
 */
static int live(struct creation *creation)
{
    const struct container *container = creation->container;
    bool is_lead = container_is_lead(container);
    struct thimble_error error;
    struct error err;

    if (is_lead && oci_is_sandbox(creation->config) &&
        port_forward_start(creation->guest, &err) < 0)
        dprintf(STDERR_FILENO, "thimble-runtime: %s\n", err.message);
    stand_in_report(&creation->stand_in, NULL);

    int status = stand_in_serve(&creation->stand_in);
    bool lacked_memory = (!is_lead || status != 0) &&
                         ran_out_of_memory(creation->guest, container_text(container, "key"));
    if (is_lead && thimble_stop(creation->guest, &error) < 0)
        dprintf(STDERR_FILENO, "thimble-runtime: %s\n", error.message);
    if (lacked_memory && status != 0)
        host_cgroup_raise_out_of_memory(container, creation->outside);
    return status;
}

/* Returns the stand-in's ID. */
static pid_t fork_stand_in(struct container *container, const json_t *config, struct error *err)
{
    struct container other_lead;
    struct creation creation = {config, container, &other_lead};
    pid_t pid = host_cgroup_own_members(creation.outside, err) < 0
                    ? -1
                    : stand_in_fork(&creation.stand_in, err);

    if (pid != 0)
        return pid;
    if (create_in_guest(&creation, err) < 0) {
        thimble_close(creation.guest);
        stand_in_report(&creation.stand_in, err);
    }
    _exit(live(&creation));
}

int runtime_create(const struct runtime_call *call, struct error *err)
{
    char bundle[PATH_MAX], path[PATH_MAX];
    AUTO_CONTAINER struct container claimed = {0}, container = {0};
    struct error ignored;

    if (!realpath(call->bundle ?: ".", bundle))
        return error_config(err, "cannot find the bundle %s: %m", call->bundle ?: ".");

    json_auto_t *config =
        path_format(path, err, "%s/config.json", bundle) < 0 ? NULL : oci_read(path, err);
    if (!config || oci_check(config, err) < 0)
        return -1;
    if (geteuid() != 0)
        return error_config(err, "thimble-runtime needs root; run the engine as root, or use "
                                 "`thimble run`");
    if (container_claim(call, &claimed, err) < 0)
        return -1;
    container_set(&claimed, "bundle", json_text(bundle));
    container_set(&claimed, "annotations", json_incref(oci_at(config, "annotations")));
    container_set(&claimed, "hooks", json_incref(oci_at(config, "hooks")));

    pid_t pid = fork_stand_in(&claimed, config, err);
    if (container_load(call, call->id, &container, pid < 0 ? &ignored : err) < 0)
        return -1;
    if (pid > 0 && hooks_run(&container, "prestart", err) == 0 &&
        hooks_run(&container, "createRuntime", err) == 0 && stand_in_write_pid(call, pid, err) == 0)
        return 0;
    runtime_destroy(&container, &ignored);
    return -1;
}
