/* The verbs that leave no process behind. */
#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/signal_names.h"
#include "host/runtime/hooks.h"
#include "host/runtime/host_cgroup.h"
#include "host/runtime/oci_config.h"
#include "host/runtime/oci_translate.h"
#include "host/runtime/pod_guest.h"
#include "host/runtime/pod_network.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

/* A guest gets this long to obey a signal, and as long again to end after SIGKILL. */
#define OBEDIENCE    "10s"
#define OBEDIENCE_MS 10000

static int load_in_status(const struct runtime_call *call, const char *wanted,
                          struct container *container, struct error *err)
{
    if (container_load(call, call->id, container, err) < 0)
        return -1;

    const char *status = container_status(container);
    return strcmp(status, wanted) == 0
               ? 0
               : error_config(err, "container %s is %s, and must be %s for that", call->id, status,
                              wanted);
}

static int call_guest(const struct container *container, const char *const *argv,
                      const char *timeout, char **answer, struct error *err)
{
    AUTO_GUEST thimble_guest *guest = pod_guest_open(container, err);

    return guest ? pod_guest_call(guest, argv, timeout, answer, err) : -1;
}

/* Has crun do `verb`, after which the container has that status. */
static int change_status(struct container *container, const char *verb, const char *status,
                         struct error *err)
{
    if (call_guest(container, POD_ARGV(POD_CRUN, verb, container_text(container, "key")),
                   POD_PATIENCE, NULL, err) < 0)
        return -1;
    container_set(container, "status", json_string(status));
    return container_save(container, err);
}

/* Not before now, since Docker gives a container its network only after creating it. */
static int move_network(const struct container *lead, struct error *err)
{
    AUTO_CLOSE int own_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int stand_in_fd = container_open_pid(lead);

    if (setns(stand_in_fd, CLONE_NEWNET) < 0)
        return error_host(err, "cannot enter the pod's network: %m");

    int joined = pod_network_join(lead, err);
    if (setns(own_fd, CLONE_NEWNET) < 0)
        return error_host(err, "cannot leave the pod's network: %m");
    if (joined <= 0)
        return joined;
    return call_guest(lead, POD_ARGV(POD_TOOL, "link", container_text(lead, "key")), POD_PATIENCE,
                      NULL, err);
}

static bool ends_in_time(int stand_in_fd)
{
    return stand_in_fd < 0 || readable_by(stand_in_fd, deadline_after(OBEDIENCE_MS));
}

int runtime_start(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;

    if (load_in_status(call, "created", &container, err) < 0 ||
        (container_is_lead(&container) && move_network(&container, err) < 0))
        return -1;

    /* A short program can end, and take its guest along, before crun has answered. */
    AUTO_CLOSE int stand_in_fd = container_open_pid(&container);
    if (change_status(&container, "start", "running", err) < 0 && !ends_in_time(stand_in_fd))
        return -1;
    if (hooks_run(&container, "poststart", err) < 0)
        fprintf(stderr, "thimble-runtime: warning: %s\n", err->message);
    return 0;
}

int runtime_pause(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;

    return load_in_status(call, "running", &container, err) < 0
               ? -1
               : change_status(&container, "pause", "paused", err);
}

int runtime_resume(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;

    return load_in_status(call, "paused", &container, err) < 0
               ? -1
               : change_status(&container, "resume", "running", err);
}

static int print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    json_decref(value);
    putchar('\n');
    return 0;
}

int runtime_state(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;

    return container_load(call, call->id, &container, err) < 0
               ? -1
               : print_json(container_describe(&container));
}

/* Returns 1 for JSON, and 0 for a table. */
static int wants_json(const struct runtime_call *call, struct error *err)
{
    if (!call->format || strcmp(call->format, "table") == 0)
        return 0;
    return strcmp(call->format, "json") == 0
               ? 1
               : error_arguments(err, "\"%.100s\" is no format; use table or json", call->format);
}

int runtime_list(const struct runtime_call *call, struct error *err)
{
    int is_json = wants_json(call, err);
    DIR *listing = is_json < 0 ? NULL : opendir(call->root);

    if (!listing && (is_json < 0 || errno != ENOENT))
        return is_json < 0 ? -1 : error_host(err, "cannot read %s: %m", call->root);

    json_auto_t *states = json_array();
    for (const char *id; listing && (id = next_entry(listing));) {
        AUTO_CONTAINER struct container container;

        if (container_load(call, id, &container, err) == 0)
            json_array_append_new(states, container_describe(&container));
    }
    if (listing)
        closedir(listing);
    if (is_json)
        return print_json(json_incref(states));
    printf("%-8s %-9s %s\n", "PID", "STATUS", "ID");
    for (size_t i = 0; i < json_array_size(states); i++) {
        const json_t *state = json_array_get(states, i);

        printf("%-8lld %-9s %s\n", oci_number(state, "pid"), oci_text(state, "status"),
               oci_text(state, "id"));
    }
    return 0;
}

/* An engine looks the numbers up on the host, so JSON has only the stand-in's. */
int runtime_ps(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;
    AUTO_FREE char *table = NULL;
    int is_json = container_load(call, call->id, &container, err) < 0 ? -1 : wants_json(call, err);

    if (is_json < 0)
        return -1;

    bool runs = strcmp(container_status(&container), "stopped") != 0;
    if (is_json)
        return print_json(runs ? json_pack("[I]", container_number(&container, "pid"))
                               : json_array());
    if (runs && call_guest(&container, POD_ARGV(POD_TOOL, "ps", container_text(&container, "key")),
                           POD_PATIENCE, &table, err) < 0)
        return -1;
    for (char *rest = table, *line; (line = strsep(&rest, "\n")) && line[0];) {
        char shown[ERROR_MESSAGE_BYTES];

        text_sanitize(shown, sizeof(shown), line, strlen(line));
        puts(shown);
    }
    return 0;
}

int runtime_update(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container, lead = {0};
    struct pod_key key = pod_key_new();
    char option[sizeof("--resources=" POD_GRANTS "/" POD_JSON_SUFFIX) + sizeof(key)];

    if (container_load(call, call->id, &container, err) < 0 ||
        container_load_lead(&container, &lead, err) < 0)
        return -1;
    if (!call->resources)
        return error_arguments(err, "give the new limits with --resources FILE");

    json_auto_t *resources = oci_read(call->resources, err);
    AUTO_GUEST thimble_guest *guest = resources ? pod_guest_open(&container, err) : NULL;
    json_auto_t *facts = guest ? pod_guest_inspect(guest, err) : NULL;
    if (!facts || oci_check_resources(resources, err) < 0)
        return -1;
    if (oci_number(resources, "memory.limit") > oci_number(facts, "memory_bytes"))
        return error_config(err, "the guest has %lldM of memory and cannot grow; start a new pod",
                            oci_number(facts, "memory_bytes") / (json_int_t)MIB);

    json_auto_t *translated = oci_translate_resources(resources);
    snprintf(option, sizeof(option), "--resources=" POD_GRANTS "/%s" POD_JSON_SUFFIX, key.text);
    bool failed =
        grants_put_json(&lead, key.text, translated, err) < 0 ||
        pod_guest_call(guest,
                       POD_ARGV(POD_CRUN, "update", option, container_text(&container, "key")),
                       POD_PATIENCE, NULL, err) < 0 ||
        (container_is_lead(&container) && host_cgroup_limit(&container, resources, 0, err) < 0);
    grants_remove_file(&lead, key.text, POD_JSON_SUFFIX);
    return failed ? -1 : 0;
}

/* The guest then ends what it stood for; and with a lead, the keeper ends the guest. */
static int kill_stand_in(int stand_in_fd, struct error *err)
{
    syscall(SYS_pidfd_send_signal, stand_in_fd, SIGKILL, NULL, 0);
    return ends_in_time(stand_in_fd) ? 0 : error_host(err, "the container outlives SIGKILL");
}

/* SIGKILL does not depend on the guest: if that does not obey, the stand-in gets it. */
static int send_signal(const struct container *container, int stand_in_fd, int number, bool to_all,
                       struct error *err)
{
    const char *key = container_text(container, "key");
    char text[sizeof("-2147483648")];

    snprintf(text, sizeof(text), "%d", number);

    int result = call_guest(container,
                            to_all ? POD_ARGV(POD_CRUN, "kill", "--all", key, text)
                                   : POD_ARGV(POD_CRUN, "kill", key, text),
                            OBEDIENCE, NULL, err);
    if ((result == 0 && number != SIGKILL) || ends_in_time(stand_in_fd))
        return 0;
    return number == SIGKILL ? kill_stand_in(stand_in_fd, err) : -1;
}

/* containerd knows a container that has ended by the words "container not running". */
int runtime_kill(const struct runtime_call *call, struct error *err)
{
    int number = call->rest[0] ? parse_signal(call->rest[0]) : SIGTERM;
    AUTO_CONTAINER struct container container = {0};

    if (!number)
        return error_arguments(err, "\"%.100s\" is no signal; give one such as TERM or 9",
                               call->rest[0]);
    if (container_load(call, call->id, &container, err) < 0)
        return -1;

    AUTO_CLOSE int stand_in_fd = container_open_pid(&container);
    if (stand_in_fd < 0)
        return call->all ? 0 : error_config(err, "container not running");
    return send_signal(&container, stand_in_fd, number, call->all, err);
}

/* The engine's namespace may be gone, or its path another's by now. */
static void restore_network(const struct container *lead)
{
    AUTO_CLOSE int own_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    const char *path = container_text(lead, "network_path");
    struct error ignored;

    if (path &&
        pod_network_identify(path, &ignored) == (uint64_t)container_number(lead, "network") &&
        pod_network_enter(path, &ignored) == 0) {
        pod_network_restore();
        setns(own_fd, CLONE_NEWNET);
    }
}

int runtime_destroy(struct container *container, struct error *err)
{
    AUTO_CLOSE int stand_in_fd = container_open_pid(container);
    AUTO_CONTAINER struct container lead = {0};

    if ((stand_in_fd >= 0 && kill_stand_in(stand_in_fd, err) < 0) ||
        host_cgroup_remove(container, err) < 0)
        return -1;
    if (container_is_lead(container)) {
        restore_network(container);
    } else if (container_load_lead(container, &lead, err) == 0) {
        grants_release(container, &lead);
    }
    container_remove(container);
    /* A stand-in that was killed has not done this. It comes last, since the guest may be slow. */
    if (lead.state && !container_is_lead(container))
        call_guest(container, POD_ARGV(POD_TOOL, "finish", container_text(container, "key")),
                   OBEDIENCE, NULL, err);
    if (hooks_run(container, "poststop", err) < 0)
        fprintf(stderr, "thimble-runtime: warning: %s\n", err->message);
    return 0;
}

int runtime_delete(const struct runtime_call *call, struct error *err)
{
    AUTO_CONTAINER struct container container;

    if (container_load(call, call->id, &container, err) < 0)
        return call->force && error_code(err) == THIMBLE_ERROR_NOT_FOUND ? 0 : -1;

    const char *status = container_status(&container);
    if (!call->force && strcmp(status, "stopped") != 0 && strcmp(status, "created") != 0)
        return error_config(err, "container %s is %s; stop it first, or add --force", call->id,
                            status);
    return runtime_destroy(&container, err);
}
