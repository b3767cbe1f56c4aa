#include "guest/init/cgroup.h"

#include "guest/init/init_loop.h"
#include "guest/init/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define NAME_PREFIX         "thimble-"
#define EVENTS_FILE         "cgroup.events"
#define EVENTS_BYTES        64
#define MEMBERSHIP_BYTES    1024
#define MEMORY_EVENTS_BYTES 256
#define NO_CGROUP           ((struct cgroup){.fd = -1})

struct name {
    char text[sizeof(NAME_PREFIX "18446744073709551615")];
};

/* Waits until a cgroup is empty, and removes it. */
struct remover {
    struct task task;
    int events_fd;
    uint64_t number;
};

/* The last that was released. Most commands leave nothing behind, so the next can have it. */
static struct cgroup spare = {.fd = -1};

static struct name name_of(uint64_t number)
{
    struct name name;

    (void)snprintf(name.text, sizeof(name.text), NAME_PREFIX "%" PRIu64, number);
    return name;
}

/* Returns 1 or 0, or -1 if somebody has removed the cgroup. */
static int is_populated(int events_fd)
{
    char events[EVENTS_BYTES] = "";

    if (pread(events_fd, events, sizeof(events) - 1, 0) < 0)
        return -1;
    return strstr(events, "populated 1") != NULL;
}

static int open_events(const struct cgroup *cgroup)
{
    return openat(cgroup->fd, EVENTS_FILE, O_RDONLY | O_CLOEXEC);
}

static void run_remover(struct task *task)
{
    struct remover *remover = CONTAINER_OF(task, struct remover, task);

    task_watch(task, 0, remover->events_fd, POLLPRI);
    if (is_populated(remover->events_fd) == 1)
        return;
    close_fd(&remover->events_fd);
    unlinkat(system_fd(SYSTEM_CGROUPS), name_of(remover->number).text, AT_REMOVEDIR);
    task->is_finished = true;
}

static void retire(struct cgroup *cgroup)
{
    struct remover *remover = cgroup->number ? task_create(sizeof(*remover), run_remover) : NULL;

    if (remover) {
        remover->events_fd = open_events(cgroup);
        remover->number = cgroup->number;
    }
    close_fd(&cgroup->fd);
    cgroup->number = 0;
}

static struct cgroup make_cgroup(void)
{
    static uint64_t last_number;
    int root_fd = system_fd(SYSTEM_CGROUPS);
    struct name name = name_of(++last_number);
    struct cgroup cgroup = NO_CGROUP;

    if (mkdirat(root_fd, name.text, 0755) == 0)
        cgroup.fd = openat(root_fd, name.text, O_PATH | O_CLOEXEC);
    cgroup.number = cgroup.fd >= 0 ? last_number : 0;
    return cgroup;
}

struct cgroup cgroup_acquire(void)
{
    AUTO_CLOSE int events_fd = spare.number ? open_events(&spare) : -1;
    struct cgroup cgroup = spare;

    spare = NO_CGROUP;
    if (events_fd >= 0 && is_populated(events_fd) == 0)
        return cgroup;
    retire(&cgroup);
    return make_cgroup();
}

/* A controller is turned on only now, since its counting slows every command that follows. */
int cgroup_acquire_limited(struct cgroup *cgroup, const struct frame *request, struct error *err)
{
    static const struct {
        const char *key, *controller, *file, *subject, *option;
    } limits[] = {
        {"memory_bytes", "+memory", "memory.max", "memory", "CONFIG_MEMCG"},
        {"pids", "+pids", "pids.max", "processes", "CONFIG_CGROUP_PIDS"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        const char *value = frame_text(request, limits[i].key);

        if (!value)
            continue;
        if (system_write(system_fd(SYSTEM_CGROUPS), "cgroup.subtree_control",
                         limits[i].controller) < 0)
            return error_config(err,
                                "the guest's kernel cannot limit a command's %s, since it lacks "
                                "%s or has it turned off; use the default kernel",
                                limits[i].subject, limits[i].option);
        if (!cgroup->number)
            *cgroup = make_cgroup();
        cgroup->is_limited = true;
        if (!cgroup->number || system_write(cgroup->fd, limits[i].file, value) < 0)
            return error_host(err, "cannot limit the command's %s: %m", limits[i].subject);
    }
    return 0;
}

void cgroup_release(struct cgroup *cgroup)
{
    if (cgroup->is_limited)
        retire(cgroup);
    if (!cgroup->number)
        return;
    retire(&spare);
    spare = *cgroup;
    *cgroup = NO_CGROUP;
}

/* It is never used again: some kernels kill whatever starts in a cgroup that was once killed. */
void cgroup_kill(struct cgroup *cgroup)
{
    if (cgroup->number)
        system_write(cgroup->fd, "cgroup.kill", "1");
    retire(cgroup);
}

bool cgroup_find(pid_t pid, uint64_t *number)
{
    static const char ours[] = "0::/" NAME_PREFIX;
    char path[sizeof("-2147483648/cgroup")], membership[MEMBERSHIP_BYTES];

    (void)snprintf(path, sizeof(path), "%d/cgroup", pid);
    if (system_read(system_fd(SYSTEM_PROC), path, membership, sizeof(membership)) < 0)
        return false;

    const char *line = strstr(membership, ours);
    *number = line ? strtoull(line + strlen(ours), NULL, 10) : 0;
    return true;
}

bool cgroup_has_victim(uint64_t number)
{
    AUTO_CLOSE int fd = openat(system_fd(SYSTEM_CGROUPS), name_of(number).text, O_PATH | O_CLOEXEC);
    char events[MEMORY_EVENTS_BYTES];

    return system_read(fd, "memory.events", events, sizeof(events)) == 0 &&
           !strstr(events, "\noom_kill 0\n");
}
