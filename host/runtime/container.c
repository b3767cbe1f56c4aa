#include "host/runtime/container.h"

#include "base/directory.h"
#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/json_values.h"
#include "host/common/own_paths.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define STATE_VERSION   1
#define STATE_NAME      "state.json"
#define MEMBERS_NAME    "members"
#define ID_CHARACTERS   "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."
#define PROC_STAT_BYTES 1024
/* In /proc/PID/stat, counted from the end of the program's name. */
#define START_TIME_FIELD 20

static int find_folder(const struct runtime_call *call, const char *id, struct container *container,
                       struct error *err)
{
    char root[PATH_MAX];

    container->call = call;
    container->state = NULL;
    if (!id || !id[0] || id[0] == '.' || id[strspn(id, ID_CHARACTERS)] || strlen(id) > NAME_MAX)
        return error_config(err,
                            "\"%.100s\" is no ID of a container; use up to %d letters, digits and "
                            "_+-. with no dot first",
                            id ?: "", NAME_MAX);
    return path_format(container->folder, err, "%s/%s", realpath(call->root, root) ?: call->root,
                       id);
}

int container_claim(const struct runtime_call *call, struct container *container, struct error *err)
{
    int made = make_directories(call->root, S_IRWXU, OWNER_UNCHANGED), cause = errno;

    if (find_folder(call, call->id, container, err) < 0)
        return -1;
    errno = cause;
    if (made < 0 || mkdir(container->folder, S_IRWXU) < 0)
        return errno == EEXIST
                   ? error_config(err, "container %s exists already; delete it first", call->id)
                   : error_host(err, "cannot make %s: %m", container->folder);
    container->state = json_pack("{si ss ss so ss s[]}", "version", STATE_VERSION, "id", call->id,
                                 "status", "creating", "created", json_time(time(NULL)), "key",
                                 pod_key_new().text, "grants");
    return container_save(container, err);
}

/* containerd knows a missing container by the words "does not exist". */
int container_load(const struct runtime_call *call, const char *id, struct container *container,
                   struct error *err)
{
    char path[PATH_MAX];

    if (find_folder(call, id, container, err) < 0 ||
        path_format(path, err, "%s/" STATE_NAME, container->folder) < 0)
        return -1;
    if (access(container->folder, F_OK) < 0)
        return errno == ENOENT
                   ? error_coded(err, THIMBLE_ERROR_NOT_FOUND, "container %s does not exist", id)
                   : error_host(err, "cannot read %s: %m", container->folder);
    /* If its creation was killed at once, there is only the folder, which must be deletable. */
    container->state =
        json_load_file(path, 0, NULL) ?: json_pack("{si ss}", "version", STATE_VERSION, "id", id);
    if (container_number(container, "version") != STATE_VERSION)
        return error_config(err, "container %s is from a later release; use that one", id);
    return 0;
}

int container_load_lead(const struct container *container, struct container *lead,
                        struct error *err)
{
    if (container_load(container->call, container_text(container, "lead"), lead, err) < 0 ||
        !json_equal(json_object_get(lead->state, "guest"),
                    json_object_get(container->state, "guest")))
        return error_config(err, "the container's pod has ended");
    return 0;
}

/* A link to the lead's folder. No ID begins with a dot. */
static int network_link(const struct runtime_call *call, uint64_t network, char path[PATH_MAX],
                        struct error *err)
{
    return path_format(path, err, "%s/.network-%" PRIu64, call->root, network);
}

static void read_network_link(const struct runtime_call *call, uint64_t network,
                              char path[PATH_MAX], char id[NAME_MAX + 1])
{
    struct error ignored;
    ssize_t length =
        network_link(call, network, path, &ignored) < 0 ? -1 : readlink(path, id, NAME_MAX);

    id[length < 0 ? 0 : length] = '\0';
}

bool container_find_lead(const struct runtime_call *call, uint64_t network, struct container *lead)
{
    char path[PATH_MAX], id[NAME_MAX + 1];
    struct error ignored;

    read_network_link(call, network, path, id);
    return container_load(call, id, lead, &ignored) == 0 &&
           (uint64_t)container_number(lead, "network") == network &&
           strcmp(container_status(lead), "stopped") != 0;
}

int container_save(const struct container *container, struct error *err)
{
    char path[PATH_MAX], draft[PATH_MAX];

    if (path_format(path, err, "%s/" STATE_NAME, container->folder) < 0 ||
        path_format(draft, err, "%s.%d", path, getpid()) < 0)
        return -1;
    if (json_dump_file(container->state, draft, JSON_COMPACT) < 0 || rename(draft, path) < 0)
        return error_host(err, "cannot write %s: %m", path);
    return 0;
}

static int member_path(const struct container *lead, const char *id, char path[PATH_MAX],
                       struct error *err)
{
    return path_format(path, err, "%s/" MEMBERS_NAME "/%s", lead->folder, id);
}

/* Of two that would lead one namespace, only one gets its tap, so only that one comes here. */
int container_enrol(const struct container *container, const struct container *lead,
                    struct error *err)
{
    const char *id = container_text(container, "id");
    char path[PATH_MAX];

    if (member_path(lead, id, path, err) < 0)
        return -1;
    if (make_directories(path, S_IRWXU, OWNER_UNCHANGED) < 0)
        return error_host(err, "cannot make %s: %m", path);
    if (!container_is_lead(container))
        return 0;
    if (network_link(container->call, (uint64_t)container_number(lead, "network"), path, err) < 0)
        return -1;
    unlink(path);
    return symlink(id, path) < 0 ? error_host(err, "cannot make %s: %m", path) : 0;
}

json_t *container_members(const struct container *lead)
{
    json_t *states = json_array();
    char path[PATH_MAX];
    struct error ignored;
    DIR *listing = member_path(lead, "", path, &ignored) < 0 ? NULL : opendir(path);

    for (const char *id; listing && (id = next_entry(listing));) {
        AUTO_CONTAINER struct container member;

        if (container_load(lead->call, id, &member, &ignored) == 0)
            json_array_append(states, member.state);
    }
    if (listing)
        closedir(listing);
    return states;
}

void container_remove(const struct container *container)
{
    const char *id = container_text(container, "id");
    char path[PATH_MAX], linked[NAME_MAX + 1];
    AUTO_CONTAINER struct container lead;
    struct error ignored;

    if (container_load_lead(container, &lead, &ignored) == 0 &&
        member_path(&lead, id, path, &ignored) == 0)
        rmdir(path);
    read_network_link(container->call, (uint64_t)container_number(container, "network"), path,
                      linked);
    if (strcmp(linked, id) == 0)
        unlink(path);
    remove_tree(AT_FDCWD, container->folder);
}

const char *container_text(const struct container *container, const char *member)
{
    return json_string_value(json_object_get(container->state, member));
}

json_int_t container_number(const struct container *container, const char *member)
{
    return json_integer_value(json_object_get(container->state, member));
}

void container_set(struct container *container, const char *member, json_t *value)
{
    json_object_set_new(container->state, member, value);
}

bool container_is_lead(const struct container *container)
{
    return json_equal(json_object_get(container->state, "lead"),
                      json_object_get(container->state, "id"));
}

static json_int_t start_ticks(pid_t pid)
{
    char text[PROC_STAT_BYTES] = "", path[sizeof("/proc/-2147483648/stat")];

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *field = read_full(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
    for (int i = 0; field && i < START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : -1;
}

void container_set_own_pid(struct container *container)
{
    container_set(container, "pid", json_integer(getpid()));
    container_set(container, "pid_start", json_integer(start_ticks(getpid())));
}

int container_open_pid(const struct container *container)
{
    pid_t pid = (pid_t)container_number(container, "pid");
    AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, pid, 0);

    if (fd < 0 || start_ticks(pid) != container_number(container, "pid_start") ||
        readable_by(fd, 0))
        return -1;
    return take_fd(&fd);
}

const char *container_status(const struct container *container)
{
    AUTO_CLOSE int fd = container_open_pid(container);

    return fd < 0 ? "stopped" : container_text(container, "status");
}

json_t *container_describe(const struct container *container)
{
    const char *status = container_status(container);

    return json_pack("{ss ss ss sI ss* ss* sO*}", "ociVersion", "1.0.2", "id",
                     container_text(container, "id"), "status", status, "pid",
                     strcmp(status, "stopped") == 0 ? 0 : container_number(container, "pid"),
                     "bundle", container_text(container, "bundle"), "created",
                     container_text(container, "created"), "annotations",
                     json_object_get(container->state, "annotations"));
}

struct pod_key pod_key_new(void)
{
    uint64_t number = monotonic_ns();
    struct pod_key key;

    (void)!getrandom(&number, sizeof(number), 0);
    snprintf(key.text, sizeof(key.text), "%016" PRIx64, number);
    return key;
}
