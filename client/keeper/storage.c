#include "client/keeper/storage.h"

#include "client/common/control.h"
#include "client/common/spawn.h"
#include "client/image/image.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define DEFAULT_WORKSPACE_BYTES (4 * GIB)
#define SCRATCH_NAME            "scratch.img"
/* What sets the tool's progress apart from the reason for its failure. */
#define PROGRESS_PREFIX    "thimble: "
#define TOOL_ARGUMENTS_MAX 5

/* Follows the tool's stderr until that ends. */
static int follow_tool(struct keeper *keeper, struct tail *messages, struct error *err)
{
    while (messages->fd >= 0) {
        if (keeper_await(keeper, messages->fd, POLLIN, NEVER_NS, err) < 0)
            return -1;

        char line[256];
        if (tail_read(messages) > 0 && messages->text[messages->length - 1] == '\n' &&
            tail_find_line(messages, NULL, NULL, line, sizeof(line)) &&
            skip_prefix(line, PROGRESS_PREFIX))
            dprintf(KEEPER_FD_PROGRESS, "%s\n", line);
    }
    return 0;
}

/* Runs thimble-image. `arguments` ends with NULL. Either descriptor may be -1. */
static int run_tool(struct keeper *keeper, const char *const *arguments, int input_fd,
                    int output_fd, struct error *err)
{
    char path[PATH_MAX], reason[ERROR_MESSAGE_BYTES];
    const char *argv[TOOL_ARGUMENTS_MAX + 3] = {path, "--progress"};
    struct tail messages;
    int status = 0;

    for (size_t next = keeper->shows_progress ? 2 : 1; *arguments; next++)
        argv[next] = *arguments++;
    if (installed_path(IMAGE_TOOL_PATH, path, err) < 0)
        return -1;
    int messages_fd = tail_open(&messages, err);
    if (messages_fd < 0)
        return -1;
    pid_t pid = spawn_program(&(struct spawn){.argv = argv,
                                              .fds = (int[]){input_fd, output_fd, messages_fd},
                                              .fd_count = 3,
                                              .new_session = true},
                              err);
    close_fd(&messages_fd);

    int result = pid < 0 ? -1 : follow_tool(keeper, &messages, err);
    close_fd(&messages.fd);
    if (pid > 0 && result < 0)
        kill(-pid, SIGTERM);
    if (pid > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (result < 0 || status == 0)
        return result;
    if (!tail_find_line(&messages, NULL, NULL, reason, sizeof(reason)))
        return error_host(err, "%s failed without a reason", path);
    return error_config(err, "%s", reason);
}

/* Returns the imported image, open, and its name in `path`. */
static int resolve_image(struct keeper *keeper, int source_fd, char path[PATH_MAX],
                         struct error *err)
{
    const char *arguments[] = {"resolve", "--send", "--stdin-name", keeper->settings.rootfs,
                               "-",       NULL};
    struct control_message answer;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_host(err, "cannot make a socket pair: %m");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    if (run_tool(keeper, arguments, source_fd, theirs, err) < 0)
        return -1;

    const char *name = control_receive(ours, &answer, MSG_DONTWAIT) == 1
                           ? frame_text(&answer.frame, "path")
                           : NULL;
    AUTO_CLOSE int fd = take_fd(&answer.fds[0]);
    control_close_fds(&answer);
    if (!name || fd < 0)
        return error_host(err, "the import of %s gave no image", keeper->settings.rootfs);
    return path_format(path, err, "%s", name) < 0 ? -1 : take_fd(&fd);
}

static void add_all(struct wire_buffer *buffer, const char *key, const char **texts)
{
    for (; *texts; texts++)
        wire_add_text(buffer, key, *texts);
}

static const char *unless_empty(const char *text)
{
    return text && text[0] ? text : NULL;
}

static int add_root(struct keeper *keeper, struct wire_buffer *defaults, struct error *err)
{
    const char *source = keeper->settings.rootfs;
    struct disk disk = {.role = DISK_ROOT, .read_only = true, .raw = true};
    char path[PATH_MAX];
    struct image image;

    if (source ? path_format(path, err, "%s", source)
               : installed_path(IMAGE_DEFAULT_ROOT_PATH, path, err))
        return -1;
    AUTO_CLOSE int fd = keeper->rootfs_fd >= 0
                            ? fcntl(keeper->rootfs_fd, F_DUPFD_CLOEXEC, 0)
                            : open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_config(err, "cannot open the image %s: %m", path);
    int ready = image_read_open(fd, path, &image, err);
    if (ready == 0 && source) {
        AUTO_CLOSE int source_fd = take_fd(&fd);

        disk.immutable = true;
        fd = resolve_image(keeper, source_fd, path, err);
        ready = fd < 0 ? -1 : image_read_open(fd, path, &image, err);
    }
    if (ready <= 0)
        return ready < 0 ? -1 : error_host(err, "%s is damaged; remove it", path);

    keeper->disks.root_type = image.type;
    add_all(defaults, "env", image.env);
    add_all(defaults, "entrypoint", image.entrypoint);
    add_all(defaults, "cmd", image.cmd);
    wire_add_text(defaults, "user", unless_empty(image.user));
    wire_add_text(defaults, "workdir", unless_empty(image.workdir));
    if (image.stop_signal)
        wire_add_number(defaults, "stop_signal", (uint64_t)image.stop_signal);
    image_free(&image);
    disk.fd = take_fd(&fd);
    return disks_add_open(&keeper->disks, path, disk, err);
}

static int make_scratch(struct keeper *keeper, const char *path, uint64_t size_bytes,
                        struct error *err)
{
    char size[32];

    snprintf(size, sizeof(size), "%" PRIu64 "K", align_up(size_bytes, KIB) / KIB);
    return run_tool(keeper, (const char *[]){"scratch", path, size, NULL}, -1, -1, err);
}

static int add_workspace(struct keeper *keeper, struct disk disk, struct error *err)
{
    const char *path = keeper->settings.workspace;
    uint64_t size_bytes = keeper->settings.scratch_bytes;

    disk.persistent = true;
    if (access(path, F_OK) < 0 &&
        make_scratch(keeper, path, size_bytes ? size_bytes : DEFAULT_WORKSPACE_BYTES, err) < 0)
        return -1;
    if (disks_add_path(&keeper->disks, path, disk, err) < 0)
        return -1;

    uint64_t actual_bytes = disks_scratch_bytes(&keeper->disks);
    if (actual_bytes == 0)
        return error_config(err, "workspace %s is empty; remove it, and it will be made", path);
    if (size_bytes && actual_bytes > align_up(size_bytes, MIB))
        return error_config(err,
                            "workspace %s has %" PRIu64 "M, which is more than --scratch allows; "
                            "leave that out or use a new workspace",
                            path, actual_bytes / MIB);
    return 0;
}

static int add_layer(struct keeper *keeper, struct error *err)
{
    struct disk disk = {.role = DISK_SCRATCH, .raw = true};

    if (keeper->settings.workspace)
        return add_workspace(keeper, disk, err);
    if (!keeper->settings.scratch_bytes)
        return 0;
    if (make_scratch(keeper, SCRATCH_NAME, keeper->settings.scratch_bytes, err) < 0 ||
        disks_add_path(&keeper->disks, SCRATCH_NAME, disk, err) < 0)
        return -1;
    unlink(SCRATCH_NAME); /* So it goes with its last user, however that ends. */
    return 0;
}

int storage_prepare(struct keeper *keeper, struct wire_buffer *defaults, struct error *err)
{
    const struct text_list *given = &keeper->settings.disks;

    if (add_root(keeper, defaults, err) < 0)
        return -1;
    for (size_t i = 0; i < given->count; i++) {
        if (disks_add_option(&keeper->disks, given->items[i], err) < 0)
            return -1;
    }
    return add_layer(keeper, err);
}
