#include "host/runtime/oci_config.h"

#include "base/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define CONFIG_MAX_BYTES  (8 * MIB)
#define LARGE_NUMBERS_MAX 256
#define USE_ANOTHER       "remove it, or use another runtime for this container"

/*
 * Jansson's numbers are signed, but "no limit" is 2^64 - 1. crun reads a negative number as the
 * same bits. `end` is where the number ends.
 */
static char *with_signed_number(const char *text, size_t end)
{
    size_t start = end;
    char *changed;

    while (start > 0 && strchr("0123456789", text[start - 1]))
        start--;
    errno = 0;

    long long number = (long long)strtoull(text + start, NULL, 10);
    if (errno || number >= 0 ||
        asprintf(&changed, "%.*s%lld%s", (int)start, text, number, text + end) < 0)
        return NULL;
    return changed;
}

json_t *oci_read(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    AUTO_FREE char *text = fd < 0 ? NULL : calloc(1, CONFIG_MAX_BYTES + 2);
    ssize_t length = text ? read_full(fd, text, CONFIG_MAX_BYTES + 1) : -1;
    json_error_t fault;

    if (length < 0 || (size_t)length > CONFIG_MAX_BYTES) {
        errno = length < 0 ? errno : EFBIG;
        error_set(err, ERROR_CONFIG, "cannot read %s: %m; name a JSON file of up to 8 MiB", path);
        return NULL;
    }

    json_t *json = json_loadb(text, (size_t)length, 0, &fault);
    for (unsigned i = 0; i < LARGE_NUMBERS_MAX && !json && text &&
                         json_error_code(&fault) == json_error_numeric_overflow;
         i++) {
        AUTO_FREE char *before = text;

        if ((text = with_signed_number(before, (size_t)fault.position)))
            json = json_loads(text, 0, &fault);
    }
    if (json_is_object(json))
        return json;
    if (json)
        error_set(err, ERROR_CONFIG, "%s holds a list; it must hold one JSON object", path);
    else
        error_set(err, ERROR_CONFIG,
                  "%s, line %d: %s; it must be JSON, in UTF-8 with no byte order mark", path,
                  fault.line, fault.text);
    json_decref(json);
    return NULL;
}

json_t *oci_at(const json_t *json, const char *path)
{
    for (;;) {
        size_t length = strcspn(path, ".");
        json_t *member = json_object_getn(json, path, length);

        if (!path[length])
            return json_is_null(member) ? NULL : member;
        json = member;
        path += length + 1;
    }
}

const char *oci_text(const json_t *json, const char *path)
{
    const char *text = json_string_value(oci_at(json, path));

    return text && text[0] ? text : NULL;
}

json_int_t oci_number(const json_t *json, const char *path)
{
    return json_integer_value(oci_at(json, path));
}

static bool is_text(const json_t *json, const char *text)
{
    return json_is_string(json) && strcmp(json_string_value(json), text) == 0;
}

bool oci_text_is(const json_t *json, const char *path, const char *text)
{
    return is_text(oci_at(json, path), text);
}

bool oci_lists(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (is_text(json_array_get(array, i), text))
            return true;
    }
    return false;
}

json_t *oci_namespace(const json_t *config, const char *type)
{
    const json_t *namespaces = oci_at(config, "linux.namespaces");

    for (size_t i = 0; i < json_array_size(namespaces); i++) {
        if (oci_text_is(json_array_get(namespaces, i), "type", type))
            return json_array_get(namespaces, i);
    }
    return NULL;
}

/* The first is containerd's word, and the second Podman's. */
bool oci_is_sandbox(const json_t *config)
{
    const json_t *annotations = oci_at(config, "annotations");

    return is_text(json_object_get(annotations, "io.kubernetes.cri.container-type"), "sandbox") ||
           is_text(json_object_get(annotations, "io.kubernetes.cri-o.ContainerType"), "sandbox");
}

const char *oci_guest_device(json_int_t major, json_int_t minor)
{
    static const struct {
        int major, minor;
        const char *path;
    } devices[] = {
        {1, 3, "/dev/null"},    {1, 5, "/dev/zero"},       {1, 7, "/dev/full"},
        {1, 8, "/dev/random"},  {1, 9, "/dev/urandom"},    {5, 0, "/dev/tty"},
        {10, 229, "/dev/fuse"}, {10, 200, "/dev/net/tun"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
        if (devices[i].major == major && devices[i].minor == minor)
            return devices[i].path;
    }
    return NULL;
}

struct oci_refusal {
    const char *path, *what;
};

static int refuse_any(const json_t *json, const struct oci_refusal *refusals, size_t count,
                      struct error *err)
{
    for (const struct oci_refusal *refusal = refusals; refusal < refusals + count; refusal++) {
        const json_t *value = oci_at(json, refusal->path);

        if (json_array_size(value) || json_object_size(value) || json_string_length(value))
            return error_config(err, "a guest cannot have %s (%s); " USE_ANOTHER, refusal->what,
                                refusal->path);
    }
    return 0;
}

int oci_check_process(const json_t *process, struct error *err)
{
    if (!json_is_string(json_array_get(oci_at(process, "args"), 0)))
        return error_config(err, "the process has no args; name a command");
    return 0;
}

int oci_check_resources(const json_t *resources, struct error *err)
{
    static const struct oci_refusal refusals[] = {
        {"blockIO.weightDevice", "a share of a host's disk"},
        {"blockIO.throttleReadBpsDevice", "a limit on a host's disk"},
        {"blockIO.throttleWriteBpsDevice", "a limit on a host's disk"},
        {"blockIO.throttleReadIOPSDevice", "a limit on a host's disk"},
        {"blockIO.throttleWriteIOPSDevice", "a limit on a host's disk"},
        {"network.priorities", "a priority on a host's interface"},
        {"rdma", "RDMA"},
    };
    const json_t *huge_pages = oci_at(resources, "hugepageLimits");

    for (size_t i = 0; i < json_array_size(huge_pages); i++) {
        if (oci_number(json_array_get(huge_pages, i), "limit"))
            return error_config(
                err, "a guest cannot have the host's huge pages (hugepageLimits); " USE_ANOTHER);
    }
    return refuse_any(resources, refusals, ARRAY_SIZE(refusals), err);
}

static int check_namespaces(const json_t *config, struct error *err)
{
    static const struct oci_refusal needed[] = {
        {"network", "hostNetwork, --network host"},
        {"pid", "hostPID, --pid host"},
        {"ipc", "hostIPC, --ipc host"},
        {"uts", "--uts host"},
        {"mount", "linux.namespaces has none"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
        if (!oci_namespace(config, needed[i].path))
            return error_config(err,
                                "a guest cannot share the host's %s namespace (%s); " USE_ANOTHER,
                                needed[i].path, needed[i].what);
    }
    if (oci_namespace(config, "user"))
        return error_config(err,
                            "a guest cannot have a user namespace of the host's (hostUsers: "
                            "false, --userns), and its root is no user of the host; " USE_ANOTHER);
    return 0;
}

static int check_devices(const json_t *devices, struct error *err)
{
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);

        if (!oci_text_is(device, "type", "c") ||
            !oci_guest_device(oci_number(device, "major"), oci_number(device, "minor")))
            return error_config(err,
                                "a guest cannot have the host's device %.200s; remove it. For a "
                                "privileged container, set containerd's "
                                "privileged_without_host_devices, or use --cap-add ALL",
                                oci_text(device, "path") ?: "with no path");
    }
    return 0;
}

int oci_check(const json_t *config, struct error *err)
{
    static const struct oci_refusal refusals[] = {
        {"hooks.createContainer", "a host's program run in its namespaces"},
        {"linux.seccomp.listenerPath", "a seccomp listener on the host"},
        {"linux.intelRdt", "a share of the host's caches"},
        {"linux.netDevices", "a host's network interface"},
    };

    if (!oci_text(config, "root.path"))
        return error_config(err, "config.json has no root.path; name the container's root");
    if (oci_check_process(oci_at(config, "process"), err) < 0 ||
        check_namespaces(config, err) < 0 ||
        check_devices(oci_at(config, "linux.devices"), err) < 0 ||
        oci_check_resources(oci_at(config, "linux.resources"), err) < 0)
        return -1;
    return refuse_any(config, refusals, ARRAY_SIZE(refusals), err);
}
