/*
 * What each thread holds. The plan of a thread gives what it starts with; what it takes later, and
 * what is left to the control thread, is told here and held to the truth by the tests of --pid.
 */
#include "host/common/own_paths.h"
#include "tools/surface/names.h"
#include "tools/surface/surface_report.h"
#include "vmm/api/api.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

const char *descriptor_kind(const char *link)
{
    static const struct {
        const char *prefix, *kind;
    } kinds[] = {
        {"anon_inode:[eventfd]", "eventfd"},
        {"anon_inode:[eventpoll]", "epoll"},
        {"anon_inode:[signalfd]", "signalfd"},
        {"anon_inode:[io_uring]", "io_uring"},
        {"anon_inode:[userfaultfd]", "userfaultfd"},
        {"anon_inode:[pidfd]", "pidfd"},
        {"anon_inode:kvm-vcpu:", "vcpu"},
        {"anon_inode:kvm-vm", "vm"},
        {"anon_inode:kvm-arm-vgic", "gic"},
        {"anon_inode:", "unknown"},
        {"socket:", "socket"},
        {"/dev/net/tun", "tap"},
        {"/dev/kvm", "kvm"},
    };
    char target[PATH_MAX] = "";
    struct stat info;

    if (readlink(link, target, sizeof(target) - 1) < 0)
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strncmp(target, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
            return kinds[i].kind;
    if (stat(link, &info) < 0)
        return errno == ENOENT ? NULL : "unknown";
    if (S_ISDIR(info.st_mode))
        return "directory";
    return S_ISREG(info.st_mode) || S_ISBLK(info.st_mode) ? "file" : "stream";
}

/* Returns the record, which may be there already. */
static json_t *add(json_t *list, const char *name, const char *kind, unsigned most)
{
    for_each_item (record, list) {
        if (strcmp(text_at(record, "name"), name) == 0) {
            json_object_set_new(record, "most", json_integer(number_at(record, "most") + most));
            return record;
        }
    }

    json_t *record = json_pack("{ss ss si}", "name", name, "kind", kind, "most", most);
    json_array_append_new(list, record);
    return record;
}

static void add_if(json_t *list, bool held, const char *name, const char *kind)
{
    if (held)
        add(list, name, kind, 1);
}

static void add_standard(json_t *list, const char *name, int number)
{
    json_object_set_new(add(list, name, "stream", 1), "number", json_integer(number));
}

static void add_disk(json_t *list, const struct block_config *disk, int fd)
{
    json_t *record = add(list, "disk", "file", 1);

    json_object_set_new(record, "path", text_of(disk->path));
    json_object_set_new(record, "read_only",
                        json_boolean((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY));
}

static void add_back_end(json_t *list, const struct config *config,
                         const struct thread_plan *thread, unsigned number, int fd)
{
    const char *kind = descriptor_kind(fd_path(fd).text) ?: "unknown";
    bool is_block = thread->role == JAIL_BLOCK_URING || thread->role == JAIL_BLOCK_SYNC;

    if (strcmp(kind, "file") == 0 && is_block)
        add_disk(list, &config->drives[number].block, fd);
    else if (strcmp(kind, "stream") == 0)
        add(list, "console", kind, 1);
    else if (strcmp(kind, "socket") != 0)
        add(list, kind, kind, 1);
    else if (thread->role == JAIL_NET)
        add(list, "link", config->interfaces[number].net.backend == NET_PASST ? kind : "tap", 1);
    else
        add(list, is_block ? "disk swaps" : "listener", kind, 1);
}

static void add_later_ones(json_t *list, const struct config *config, enum jail_role role,
                           unsigned number)
{
    /* The stand-in for a disk has no direct I/O, which may take a second file. */
    if ((role == JAIL_BLOCK_URING || role == JAIL_BLOCK_SYNC) &&
        config->drives[number].block.direct)
        add(list, "disk", "file", 1);
    if (role == JAIL_VSOCK)
        add(list, "connections", "socket", VSOCK_CONNECTIONS_MAX);
    if (role == JAIL_CONSOLE && config->console.backend == CONSOLE_SOCKET)
        add(list, "connections", "socket", 1);
}

json_t *descriptors_of_thread(const struct model *model, const struct thread_plan *thread)
{
    const struct machine *machine = model->machine;
    json_t *list = json_array();
    unsigned number = 0;

    for_each_device (device, machine)
        if (device->virtio == thread->device)
            number = device->number;
    for (const int *fd = thread->fds; fd < thread->fds + thread->fd_count; fd++) {
        const char *event = *fd == machine->host.control_fd ? "wake control" : NULL;

        for_each_device (device, machine) {
            if (*fd == virtio_device_wake_fd(device->virtio))
                event = "wake device";
            if (*fd == virtio_device_irq_fd(device->virtio))
                event = "interrupt";
        }
        if (event)
            add(list, event, "eventfd", 1);
        else if (*fd == STDERR_FILENO)
            add_standard(list, "stderr", *fd);
        else if (thread->vcpu && *fd == thread->vcpu->fd)
            add(list, "vcpu", "vcpu", 1);
        else if (thread->vcpu && *fd == thread->vcpu->kick.receive_fd)
            add(list, "kicks", "stream", 1);
        else if (thread->vcpu && *fd == thread->vcpu->kick.signal_fd)
            add(list, "signals", "signalfd", 1);
        else
            add_back_end(list, model->config, thread, number, *fd);
    }
    add_later_ones(list, model->config, thread->role, number);
    return list;
}

json_t *descriptors_of_watcher(void)
{
    json_t *list = json_array();

    add(list, "epoll", "epoll", 1);
    add(list, "wake control", "eventfd", 1);
    add_standard(list, "stderr", STDERR_FILENO);
    return list;
}

static void add_for_page_handler(json_t *list)
{
    add(list, "page faults", "userfaultfd", 1);
    add(list, "page fault handler", "socket", 1);
    add(list, "page fault handler's process", "pidfd", 1);
    add(list, "epoll", "epoll", 1);
}

static void add_for_api(json_t *list, const struct config *config)
{
    add(list, "epoll", "epoll", 1);
    add(list, "API listener", "socket", 1);
    add(list, "API clients", "socket", API_CONNECTIONS_MAX);
    add(list, "page map", "file", 1);
    add(list, "restored memory", "file", 1);
    if (surface_arch_descriptor)
        add(list, surface_arch_descriptor, surface_arch_descriptor, 1);
    for (unsigned i = 0; i < config->drive_count; i++)
        add(list, "disk swaps", "socket", 1);
}

json_t *descriptors_of_control(const struct model *model)
{
    const struct config *config = model->config;
    json_t *list = json_array();

    add(list, "vm", "vm", 1);
    add(list, "epoll", "epoll", 1);
    add(list, "signals", "signalfd", 1);
    add(list, "wake control", "eventfd", 1);
    add(list, "kick vcpu", "stream", config->vcpu_count);
    for_each_device (device, model->machine) {
        add(list, "wake device", "eventfd", 1);
        add(list, "interrupt", "eventfd", 1);
    }
    /* Where their mode must be put back at the end. */
    if (config->console.backend == CONSOLE_STDIO) {
        add_standard(list, "stdin", STDIN_FILENO);
        add_standard(list, "stdout", STDOUT_FILENO);
    }
    add_standard(list, "stderr", STDERR_FILENO);
    add_if(list, config->logger.path[0], "log", "stream");
    add_if(list, config->events_path, "events", "stream");
    add_if(list, config->metrics.path[0], "metrics", "stream");
    add_if(list, config->owner_fd >= 0, "owner", "stream");
    if (config->restore.has_handler)
        add_for_page_handler(list);
    if (config->api_socket)
        add_for_api(list, config);
    else
        add_if(list, config->restore.state_path[0], "restored memory", "file");
    return list;
}
