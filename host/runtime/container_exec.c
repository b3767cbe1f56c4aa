/* `exec`. */
#include "base/units.h"
#include "host/common/own_paths.h"
#include "host/runtime/host_cgroup.h"
#include "host/runtime/oci_config.h"
#include "host/runtime/oci_translate.h"
#include "host/runtime/stand_in.h"
#include "protocol/pod.h"

#include <string.h>

static int append_texts(json_t *array, const char *const *texts, struct error *err)
{
    for (; *texts; texts++) {
        if (json_array_append_new(array, json_string(*texts)) < 0)
            return error_config(err, "\"%.100s\" is not UTF-8, which OCI needs", *texts);
    }
    return 0;
}

static int set_user(json_t *process, const char *given, struct error *err)
{
    AUTO_FREE char *copy = strdup(given);
    char *group = copy, *user = strsep(&group, ":");
    uint64_t uid, gid = (uint64_t)oci_number(process, "user.gid");

    if (!copy || parse_number(user, 0, UINT32_MAX - 1, &uid, err) < 0 ||
        (group && parse_number(group, 0, UINT32_MAX - 1, &gid, err) < 0))
        return copy ? error_prefix(err, "--user") : error_memory(err);
    json_object_set_new(process, "user",
                        json_pack("{sI sI}", "uid", (json_int_t)uid, "gid", (json_int_t)gid));
    return 0;
}

/* Without --process, it is like the container's own but for what the flags say. */
static json_t *describe_process(const struct container *container, struct error *err)
{
    const struct runtime_call *call = container->call;
    char path[PATH_MAX];

    if (call->process)
        return oci_read(call->process, err);
    if (path_format(path, err, "%s/config.json", container_text(container, "bundle")) < 0)
        return NULL;

    json_auto_t *config = oci_read(path, err);
    json_t *process = oci_at(config, "process");
    if (!config || oci_check_process(process, err) < 0)
        return NULL;
    json_object_update_new(process, json_pack("{s[] sb ss*}", "args", "terminal", call->tty != NULL,
                                              "cwd", call->cwd));
    json_object_update_missing_new(process, json_pack("{s[]}", "env"));
    if (append_texts(oci_at(process, "args"), (const char *const *)call->rest, err) < 0 ||
        append_texts(oci_at(process, "env"), call->variables, err) < 0 ||
        (call->user && set_user(process, call->user, err) < 0))
        return NULL;
    return json_incref(process);
}

static int launch_process(struct stand_in *stand_in, const struct container *container,
                          const json_t *process, struct error *err)
{
    json_auto_t *translated = oci_translate_process(process);
    AUTO_CONTAINER struct container lead;
    struct pod_key key = pod_key_new();
    thimble_guest *guest; /* It must outlast the process, and so lasts as long as this one. */

    if (container_load_lead(container, &lead, err) < 0 || host_cgroup_join(container, err) < 0 ||
        !(guest = pod_guest_open(container, err)) ||
        stand_in_prepare(stand_in, container->call, process, err) < 0)
        return -1;

    const char *const *argv =
        POD_ARGV(POD_TOOL, "exec", container_text(container, "key"), key.text);
    bool failed = grants_put_json(&lead, key.text, translated, err) < 0 ||
                  stand_in_launch(stand_in, guest, argv, key.text, err) < 0;
    grants_remove_file(&lead, key.text, POD_JSON_SUFFIX);
    return failed ? -1 : 0;
}

int runtime_exec(const struct runtime_call *call, struct error *err)
{
    struct stand_in stand_in = {.report_fd = -1};
    AUTO_CONTAINER struct container container;

    if (container_load(call, call->id, &container, err) < 0)
        return -1;

    const char *status = container_status(&container);
    if (strcmp(status, "running") != 0 && strcmp(status, "created") != 0)
        return error_config(err, "cannot exec in a %s container", status);

    json_auto_t *process = describe_process(&container, err);
    if (!process || oci_check_process(process, err) < 0)
        return -1;

    pid_t pid = call->detach ? stand_in_fork(&stand_in, err) : 0;
    if (pid != 0)
        return pid < 0 ? -1 : stand_in_write_pid(call, pid, err);

    int result = launch_process(&stand_in, &container, process, err);
    if (call->detach) {
        stand_in_report(&stand_in, result < 0 ? err : NULL);
    } else if (result < 0 || stand_in_write_pid(call, getpid(), err) < 0) {
        stand_in_leave_terminal(&stand_in);
        return -1;
    }
    _exit(stand_in_serve(&stand_in));
}
