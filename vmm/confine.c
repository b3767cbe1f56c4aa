#include "vmm/confine.h"

#include "base/io.h"
#include "base/log.h"
#include "vmm/vmm_jail.h"

#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <stdio.h>

/* Descriptors are handed out lowest first, so none of ours lies beyond a gap this long. */
#define FD_GAP_MAX 64

static const char view_is_kept[] = "the caller's view of the file system is kept";

_Static_assert(CONFIG_ALLOW_DIRS_MAX + 3 <= VIEW_DIRS_MAX, "with those of three sockets");

int confine_join(const struct jail_config *config, struct error *err)
{
    char path[PATH_MAX];

    if (config->cgroup) {
        snprintf(path, sizeof(path), "%s/cgroup.procs", config->cgroup);
        if (write_text_file(path, "0") < 0)
            return error_config(err,
                                "cannot join cgroup %s: %m; name a cgroup v2 directory that exists "
                                "and that this user may move into",
                                config->cgroup);
    }
    if (config->netns) {
        AUTO_CLOSE int fd = open(config->netns, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

        if (fd < 0 || setns(fd, CLONE_NEWNET) < 0)
            return error_config(err,
                                "cannot join network namespace %s: %m; as root, name a file such "
                                "as `ip netns add` makes",
                                config->netns);
    }
    return 0;
}

/* Ours are all close-on-exec, which no inherited one can be. */
static void close_inherited_fds(void)
{
    int fd = STDERR_FILENO + 1;

    for (int gap = 0; gap < FD_GAP_MAX; fd++) {
        int flags = fcntl(fd, F_GETFD);

        gap = flags < 0 ? gap + 1 : 0;
        if (flags >= 0 && !(flags & FD_CLOEXEC))
            close(fd);
    }
    close_range((unsigned)fd, UINT_MAX, 0);
}

static int add_dir(struct view *view, enum vmm_directory kind, const char *path, struct error *err)
{
    return view_add_path(view, &vmm_jail.spec->directories[kind], path, err);
}

static int add_socket(struct view *view, const char *path, struct error *err)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", path);
    return add_dir(view, VMM_SOCKET_DIRECTORY, dirname(copy), err);
}

int confine_plan_view(struct view *view, const struct config *config, struct error *err)
{
    /* Firecracker's clients name any path after the boot. */
    if (config->api_socket && config->jail.allow_dir_count == 0)
        return add_dir(view, VMM_ALLOWED_DIRECTORY, "/", err);

    if ((config->api_socket && add_socket(view, config->api_socket, err) < 0) ||
        (config->has_vsock && add_socket(view, config->vsock.path, err) < 0) ||
        (config->console.backend == CONSOLE_SOCKET &&
         add_socket(view, config->console.path, err) < 0))
        return -1;
    for (unsigned i = 0; i < config->jail.allow_dir_count; i++)
        if (add_dir(view, VMM_ALLOWED_DIRECTORY, config->jail.allow_dirs[i], err) < 0)
            return -1;
    return 0;
}

static int refuse_missing(const struct jail_outcome *jail, struct error *err)
{
    for (const struct jail_layer *layer = jail->layers; layer < jail->layers + JAIL_LAYERS; layer++)
        if (layer->missing)
            return error_host(err,
                              "this host lacks the jail's %s layer (%s); enable it, or use "
                              "--jail auto to start without it",
                              layer->name, layer->missing);
    return 0;
}

static void free_site(struct jail_site *site)
{
    view_free(&site->view);
}

int confine_process(struct jail_outcome *jail, const struct config *config, struct error *err)
{
    __attribute__((cleanup(free_site))) struct jail_site site = {
        .has_uid = config->jail.has_uid,
        .has_gid = config->jail.has_gid,
        .uid = config->jail.uid,
        .gid = config->jail.gid,
        .keeps_network = config->jail.netns != NULL,
        .wants_pagemap = config->api_socket != NULL,
    };

    if (confine_plan_view(&site.view, config, err) < 0)
        return -1;
    close_inherited_fds();
    if (jail_enter(&vmm_jail, &site, jail, err) < 0 ||
        (config->jail.strict && refuse_missing(jail, err) < 0))
        return -1;
    if (site.view.whole)
        jail->layers[LAYER_ROOT].missing = view_is_kept;
    return 0;
}

void confine_warn(const struct jail_outcome *jail)
{
    for (const struct jail_layer *layer = jail->layers; layer < jail->layers + JAIL_LAYERS; layer++)
        if (layer->missing && layer->missing != view_is_kept)
            log_warning("starting without the jail's %s layer (%s)", layer->name, layer->missing);
}
