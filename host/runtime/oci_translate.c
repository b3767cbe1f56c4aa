/* Only what is named here reaches the guest. Annotations do not: some of them would steer crun. */
#include "host/runtime/oci_translate.h"

#include "host/runtime/oci_config.h"
#include "protocol/pod.h"

#include <stdio.h>
#include <string.h>

/* The oldest crun that Thimble is built with refuses a later one. */
#define GUEST_OCI_VERSION "1.0.2"

/* A copy with only these members, a list that ends with NULL. */
static json_t *pick(const json_t *object, const char *const *names)
{
    json_t *copy = json_object();

    for (; *names; names++)
        json_object_set_new(copy, *names, json_deep_copy(oci_at(object, *names)));
    return copy;
}
#define PICK(object, ...) pick(object, (const char *[]){__VA_ARGS__, NULL})

/* The host's AppArmor profiles and SELinux labels mean nothing to the guest's kernel. */
json_t *oci_translate_process(const json_t *process)
{
    return PICK(process, "terminal", "consoleSize", "user", "args", "env", "cwd", "capabilities",
                "rlimits", "noNewPrivileges", "oomScoreAdj", "scheduler", "ioPriority");
}

/* The numbers of CPUs and of memory nodes are the host's, and apply there. */
json_t *oci_translate_resources(const json_t *resources)
{
    json_t *copy = PICK(resources, "devices", "pids", "unified");

    json_object_set_new(copy, "memory",
                        PICK(oci_at(resources, "memory"), "limit", "reservation", "swap"));
    json_object_set_new(
        copy, "cpu", PICK(oci_at(resources, "cpu"), "shares", "quota", "period", "burst", "idle"));
    return copy;
}

/* An engine names another container's namespace by that one's stand-in. */
static json_t *joined_namespace(const char *path, const json_t *members, struct error *err)
{
    const char *name = strrchr(path, '/');

    for (size_t i = 0; name && i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        json_auto_t *its_path = json_sprintf("/proc/%lld/ns%s", oci_number(member, "pid"), name);

        if (oci_number(member, "guest_pid") && strcmp(json_string_value(its_path), path) == 0)
            return json_sprintf("/proc/%lld/ns%s", oci_number(member, "guest_pid"), name);
    }
    error_set(err, ERROR_CONFIG,
              "a guest cannot join the namespace %.200s, which is outside its pod; containers can "
              "share a namespace only if they share their network too",
              path);
    return NULL;
}

/* The network is the guest's own. It is named all the same, or crun would refuse its sysctls. */
static json_t *translate_namespaces(const json_t *namespaces, const struct container *lead,
                                    struct error *err)
{
    json_auto_t *copy = json_deep_copy(namespaces), *members = container_members(lead);

    for (size_t i = 0; i < json_array_size(copy); i++) {
        json_t *entry = json_array_get(copy, i);
        const char *path = oci_text(entry, "path");

        if (oci_text_is(entry, "type", "network"))
            json_object_set_new(entry, "path", json_string("/proc/1/ns/net"));
        else if (!path)
            json_object_del(entry, "path");
        else if (json_object_set_new(entry, "path", joined_namespace(path, members, err)) < 0)
            return NULL;
    }
    return json_incref(copy);
}

json_t *oci_translate(const json_t *config, struct grants *grants, struct shared_memory *memory,
                      struct error *err)
{
    const char *key = container_text(grants->container, "key");
    json_auto_t *namespaces =
        translate_namespaces(oci_at(config, "linux.namespaces"), grants->lead, err);

    if (!namespaces || grants_add_root(grants, oci_text(config, "root.path"), err) < 0)
        return NULL;

    json_t *mounts = oci_translate_mounts(oci_at(config, "mounts"), grants, memory, err);
    if (!mounts)
        return NULL;

    json_t *system = PICK(oci_at(config, "linux"), "sysctl", "devices", "seccomp", "maskedPaths",
                          "readonlyPaths", "personality", "timeOffsets");
    json_object_update_new(system,
                           json_pack("{sO so so}", "namespaces", namespaces, "cgroupsPath",
                                     json_sprintf(POD_CGROUPS "/%s", key), "resources",
                                     oci_translate_resources(oci_at(config, "linux.resources"))));

    json_t *guest = PICK(config, "hostname", "domainname");
    json_object_update_new(
        guest, json_pack("{ss so s{so sb} so so so}", "ociVersion", GUEST_OCI_VERSION, "process",
                         oci_translate_process(oci_at(config, "process")), "root", "path",
                         json_sprintf(POD_BUNDLES "/%s/" POD_ROOT_NAME, key), "readonly",
                         json_is_true(oci_at(config, "root.readonly")), "mounts", mounts, "hooks",
                         PICK(oci_at(config, "hooks"), "startContainer"), "linux", system));
    return guest;
}
