#include "tools/surface/model.h"

#include "base/unix_socket.h"
#include "base/wrap.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/common/public_error.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define DISK_BYTES (64 * KIB)
/* Beyond every real descriptor. The plan of a thread only copies the number. */
#define VCPU_FD INT_MAX

/* The linker sends two calls through this file, and they take no context. */
static struct model *current;

/* Makes any descriptor a tap that has every offload. */
WRAP(int, ioctl, int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!current || _IOC_TYPE(request) != _IOC_TYPE(TUNGETIFF))
        return __real_ioctl(fd, request, argument);
    if (request == TUNGETIFF)
        ((struct ifreq *)argument)->ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    return 0;
}

/* The kernel never gives a ring's rules back. */
WRAP(int, io_uring_register_restrictions, struct io_uring *ring, struct io_uring_restriction *rules,
     unsigned count)
{
    assert(count <= MODEL_RING_RULES_MAX);
    if (current) {
        memcpy(current->ring_rules, rules, count * sizeof(*rules));
        current->ring_rule_count = count;
    }
    return __real_io_uring_register_restrictions(ring, rules, count);
}

/* By way of its descriptor, so that a socket's name is short wherever the directory lies. */
static void name_file(char path[PATH_MAX], int directory_fd, const char *kind, unsigned number)
{
    snprintf(path, PATH_MAX, "%s/%s_%u", fd_path(directory_fd).text, kind, number);
}

static int replace_disk(struct block_config *disk, int directory_fd, unsigned number,
                        struct error *err)
{
    name_file(disk->path, directory_fd, "disk", number);
    disk->direct = false;
    disk->limit = (struct rate_limit_config){0};

    AUTO_CLOSE int fd = open(disk->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, DISK_BYTES) < 0)
        return error_host(err, "cannot make a scratch file: %m; set TMPDIR");
    return 0;
}

static int replace_link(struct net_config *link, int directory_fd, unsigned number,
                        struct error *err)
{
    int pair[2];

    link->egress.enabled = false;
    link->rx_limit = link->tx_limit = (struct rate_limit_config){0};
    if (link->backend == NET_PASST) {
        name_file(link->name, directory_fd, "passt", number);
        return unix_listen(link->name, err) < 0 ? -1 : 0;
    }
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket pair: %m");
    link->backend = NET_TAP_FD;
    link->fd = pair[0];
    return 0;
}

static int replace_back_ends(struct config *config, int directory_fd, struct error *err)
{
    char port[PATH_MAX];

    config->huge_pages = config->track_dirty_pages = false;
    for (unsigned i = 0; i < config->drive_count; i++)
        if (replace_disk(&config->drives[i].block, directory_fd, i, err) < 0)
            return -1;
    for (unsigned i = 0; i < config->interface_count; i++)
        if (replace_link(&config->interfaces[i].net, directory_fd, i, err) < 0)
            return -1;
    if (config->console.backend == CONSOLE_FILE)
        snprintf(config->console.path, PATH_MAX, "/dev/null");
    else
        name_file(config->console.path, directory_fd, "console", 0);

    snprintf(config->vsock.path, PATH_MAX, "%s/vsock", fd_path(directory_fd).text);
    name_file(port, directory_fd, "vsock", MODEL_VSOCK_PORT);
    return unix_listen(port, err) < 0 ? -1 : 0;
}

static int make_directory(struct model *model, struct error *err)
{
    const char *parent = secure_getenv("TMPDIR");
    char path[PATH_MAX];

    parent = parent && parent[0] ? parent : P_tmpdir;
    if (path_format(path, err, "%s/thimble-surface-XXXXXX", parent) < 0)
        return -1;

    int fd =
        mkdtemp(path) && realpath(path, model->directory) ? open_directory(AT_FDCWD, path) : -1;
    return fd < 0 ? error_host(err, "cannot make a directory in %s: %m; set TMPDIR", parent) : fd;
}

int model_create(struct model *model, const struct config *config, struct error *err)
{
    struct console_stdio stdio = {-1, -1};

    *model = (struct model){.config = config, .stand_in = calloc(1, sizeof(*config))};
    if (!model->stand_in)
        return error_memory(err);
    config_copy(model->stand_in, config);

    int directory_fd = make_directory(model, err);
    if (directory_fd < 0 || replace_back_ends(model->stand_in, directory_fd, err) < 0)
        return -1;
    if (config->console.backend == CONSOLE_STDIO)
        stdio = (struct console_stdio){open("/dev/null", O_RDONLY | O_CLOEXEC),
                                       open("/dev/null", O_WRONLY | O_CLOEXEC)};

    current = model;
    model->machine =
        machine_create(model->stand_in, -1, &stdio, eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), err);
    if (!model->machine)
        return -1;
    for_each_vcpu (vcpu, model->machine) {
        vcpu->machine = model->machine;
        vcpu->index = (unsigned)(vcpu - model->machine->vcpus);
        vcpu->fd = VCPU_FD;
        vcpu->kick = KICK_CLOSED;
        if (kick_open(&vcpu->kick, err) < 0)
            return -1;
    }
    return 0;
}

void model_destroy(struct model *model)
{
    if (model->machine)
        machine_destroy(model->machine);
    if (model->directory[0])
        remove_tree(AT_FDCWD, model->directory);
    free(model->stand_in);
    current = NULL;
}
