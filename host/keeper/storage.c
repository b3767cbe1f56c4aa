#include "host/keeper/storage.h"

#include "host/common/image_names.h"
#include "host/common/keeper_protocol.h"
#include "host/image/image.h"
#include "host/keeper/guest_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#define DEFAULT_WORKSPACE_BYTES (4 * GIB)
#define IMAGE_SCRATCH_MAX_BYTES (32 * GIB)
#define IMAGE_SCRATCH_MIN_BYTES (8 * MIB)
#define SCRATCH_NAME            "scratch.img"
#define SEED_NAME               "cloud-init.iso"

static enum step_result done_unless(int result)
{
    return result < 0 ? STEP_FAILED : STEP_DONE;
}

static void take_tool_end(struct step_listener *listener, const struct error *err)
{
    struct storage *storage = CONTAINER_OF(listener, struct storage, tool_listener);
    struct error failure;
    enum step_result result = err ? STEP_DONE : storage->then(storage, &failure);

    if (result == STEP_PENDING)
        return;
    if (result == STEP_FAILED)
        err = &failure;
    close_fd(&storage->answer_fd);
    storage->listener->ended(storage->listener, err);
}

void storage_init(struct storage *storage, struct reactor *reactor, struct step_listener *listener,
                  struct guest_plan *plan, struct wire_buffer *defaults,
                  const struct keeper_files *files)
{
    storage->listener = listener;
    storage->plan = plan;
    storage->defaults = defaults;
    storage->rootfs_fd = files->rootfs_fd;
    storage->answer_fd = -1;
    storage->tool_listener.ended = take_tool_end;
    image_tool_init(&storage->tool, reactor, &storage->tool_listener, files->progress_fd);
}

void storage_cancel(struct storage *storage)
{
    image_tool_cancel(&storage->tool);
}

/* Returns 1 and takes over *fd if that is an image; 0 if it is something else; or -1. */
static int add_image(struct storage *storage, int *fd, const char *path, bool immutable,
                     struct error *err)
{
    struct guest_disk disk = {
        .role = DISK_ROOT, .read_only = true, .raw = true, .immutable = immutable};
    struct image image;
    int found = image_read_open(*fd, path, &image, err);

    if (found <= 0)
        return found;
    storage->plan->disks.root_type = image.type;
    image_add_settings(&image, storage->defaults);
    image_free(&image);
    disk.fd = take_fd(fd);
    return disks_add_open(&storage->plan->disks, path, disk, err) < 0 ? -1 : 1;
}

static int damaged(const char *path, struct error *err)
{
    return error_host(err, "%s is damaged; remove it", path);
}

/* The importer sends the image open, so that no pruning can come between. */
static enum step_result add_imported(struct storage *storage, struct error *err)
{
    struct control_message answer;
    bool answered = control_receive(storage->answer_fd, &answer, MSG_DONTWAIT) == 1;
    const char *path = answered ? frame_text(&answer.frame, "path") : NULL;
    AUTO_CLOSE int fd = take_fd(&answer.fds[0]);

    control_close_fds(&answer);
    if (!path || fd < 0)
        return error_host(err, "the import of %s gave no image", storage->plan->source);

    int found = add_image(storage, &fd, path, true, err);
    return done_unless(found == 0 ? damaged(path, err) : found);
}

static const char *strict_flag(const struct settings *settings)
{
    return settings->jail && strcmp(settings->jail, "strict") == 0 ? "--strict" : NULL;
}

static enum step_result ask_for_image(struct storage *storage, const char *const *arguments,
                                      int source_fd, struct error *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");
    AUTO_CLOSE int its_fd = pair[1];
    storage->answer_fd = pair[0];
    storage->then = add_imported;
    return image_tool_run(&storage->tool, arguments, source_fd, its_fd, err);
}

static enum step_result start_import(struct storage *storage, int source_fd, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    const char *arguments[] = {
        "resolve", "--send", "--stdin-name", settings->rootfs, "-", strict_flag(settings), NULL};

    return ask_for_image(storage, arguments, source_fd, err);
}

/* An image that is here already is opened at once, with no helper. */
static enum step_result add_named(struct storage *storage, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    const char *pull = settings->pull ? settings->pull : "missing";
    bool is_always = strcmp(pull, "always") == 0;
    const char *arguments[] = {is_always ? "pull" : "obtain", "--send", settings->image,
                               strict_flag(settings), NULL};
    char name[IMAGE_NAME_BYTES], path[PATH_MAX];
    AUTO_CLOSE int fd = -1;

    if (!is_always && (image_name_resolve(settings->image, name, err) < 0 ||
                       image_name_open(name, &fd, path, err) < 0))
        return STEP_FAILED;
    if (fd >= 0) {
        int found = add_image(storage, &fd, settings->image, true, err);

        if (found == 0)
            return error_host(err, "the image %s is damaged; pull or commit it again",
                              settings->image);
        return done_unless(found);
    }
    if (strcmp(pull, "never") == 0)
        return error_config(err,
                            "there is no image %s here, and --pull is never; get it with `thimble "
                            "image pull %s`",
                            settings->image, settings->image);
    return ask_for_image(storage, arguments, -1, err);
}

enum step_result storage_add_root(struct storage *storage, struct error *err)
{
    const char *source = storage->plan->settings.rootfs;
    char path[PATH_MAX];

    if (storage->plan->settings.image)
        return add_named(storage, err);
    if (source ? path_format(path, err, "%s", source)
               : installed_path(IMAGE_DEFAULT_ROOT_PATH, path, err))
        return STEP_FAILED;

    AUTO_CLOSE int fd = storage->rootfs_fd >= 0
                            ? take_fd(&storage->rootfs_fd)
                            : open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_config(err, "cannot open the image %s: %m", path);

    int found = add_image(storage, &fd, path, false, err);
    if (found != 0)
        return done_unless(found);
    return source ? start_import(storage, fd, err) : damaged(path, err);
}

static enum step_result add_workspace(struct storage *storage, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    struct guest_disk disk = {.role = DISK_SCRATCH, .raw = true, .persistent = true};
    const char *path = settings->workspace;

    if (disks_add_path(&storage->plan->disks, path, disk, err) < 0)
        return STEP_FAILED;

    uint64_t actual_bytes = disks_scratch_bytes(&storage->plan->disks);
    if (actual_bytes == 0)
        return error_config(err, "workspace %s is empty; remove it, and it will be made", path);
    if (settings->scratch_bytes && actual_bytes > align_up(settings->scratch_bytes, MIB))
        return error_config(err,
                            "workspace %s has %" PRIu64 "M, which is more than --scratch allows; "
                            "leave that out or use a new workspace",
                            path, actual_bytes / MIB);
    return STEP_DONE;
}

static enum step_result add_scratch(struct storage *storage, struct error *err)
{
    struct guest_disk disk = {.role = DISK_SCRATCH, .raw = true};

    if (disks_add_path(&storage->plan->disks, SCRATCH_NAME, disk, err) < 0)
        return STEP_FAILED;
    /* So it goes with its last user, however that ends. A detached guest's may outlast them all. */
    if (!storage->plan->detached)
        unlink(SCRATCH_NAME);
    return STEP_DONE;
}

/* No more than the host has room for, so that the guest meets a full disk and not a failing one. */
static uint64_t image_scratch_bytes(void)
{
    struct statvfs room;

    if (statvfs(".", &room) < 0 || room.f_blocks == 0)
        return IMAGE_SCRATCH_MAX_BYTES;
    return min_u64(max_u64(align_down(room.f_bavail * room.f_frsize, MIB), IMAGE_SCRATCH_MIN_BYTES),
                   IMAGE_SCRATCH_MAX_BYTES);
}

static enum step_result make_layer(struct storage *storage, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    const char *workspace = settings->workspace;
    uint64_t size_bytes = settings->scratch_bytes;
    char size[32];

    if (workspace && access(workspace, F_OK) == 0)
        return add_workspace(storage, err);
    if (!workspace && !size_bytes && (settings->image || settings->cloud_init || settings->pod))
        size_bytes = image_scratch_bytes();
    if (!workspace && !size_bytes)
        return STEP_DONE;

    size_bytes = size_bytes ? size_bytes : DEFAULT_WORKSPACE_BYTES;
    snprintf(size, sizeof(size), "%" PRIu64 "K", align_up(size_bytes, KIB) / KIB);
    storage->then = workspace ? add_workspace : add_scratch;
    const char *arguments[] = {"scratch", workspace ? workspace : SCRATCH_NAME, size,
                               workspace ? NULL : "--temporary", NULL};
    return image_tool_run(&storage->tool, arguments, -1, -1, err);
}

static enum step_result add_seed(struct storage *storage, struct error *err)
{
    struct guest_disk disk = {.role = DISK_DATA, .read_only = true, .raw = true};
    struct disks *disks = &storage->plan->disks;

    disks->seed_index = disks->count;
    if (disks_add_path(disks, SEED_NAME, disk, err) < 0)
        return STEP_FAILED;
    unlink(SEED_NAME);
    return make_layer(storage, err);
}

static enum step_result make_seed(struct storage *storage, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    const char *host_name = settings->hostname ? settings->hostname : storage->plan->name;
    const char *arguments[] = {"--", "seed", settings->cloud_init, host_name, SEED_NAME, NULL};

    if (!settings->cloud_init)
        return make_layer(storage, err);
    storage->then = add_seed;
    return image_tool_run(&storage->tool, arguments, -1, -1, err);
}

enum step_result storage_add_others(struct storage *storage, struct error *err)
{
    const struct settings *settings = &storage->plan->settings;
    const char *arguments[] = {"initrd", settings->initrd, JOINED_INITRD, NULL};

    for (size_t i = 0; i < settings->disks.count; i++) {
        if (disks_add_option(&storage->plan->disks, settings->disks.items[i], err) < 0)
            return STEP_FAILED;
    }
    if (!settings->initrd)
        return make_seed(storage, err);
    storage->then = make_seed;
    return image_tool_run(&storage->tool, arguments, -1, -1, err);
}
