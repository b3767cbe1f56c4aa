#include "host/keeper/image_tool.h"

#include "host/common/spawn.h"
#include "host/common/values.h"
#include "host/image/image.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

/* What sets the tool's progress apart from the reason for its failure. */
#define PROGRESS_PREFIX    "thimble: "
#define TOOL_ARGUMENTS_MAX 6

/* A terminal that is held up misses a line. */
static void show_progress(struct tail *messages, size_t length)
{
    const struct image_tool *tool = CONTAINER_OF(messages, struct image_tool, messages);
    char line[256];

    (void)length;
    if (messages->text[messages->length - 1] == '\n' &&
        tail_find_line(messages, NULL, NULL, line, sizeof(line)) &&
        skip_prefix(line, PROGRESS_PREFIX) &&
        poll(&(struct pollfd){tool->progress_fd, POLLOUT}, 1, 0) > 0)
        dprintf(tool->progress_fd, "%s\n", line);
}

static void take_end(struct child *child, int wait_status)
{
    struct image_tool *tool = CONTAINER_OF(child, struct image_tool, child);
    char reason[ERROR_MESSAGE_BYTES];
    struct error err;

    tail_drain(&tool->messages);
    tail_close(&tool->messages);
    if (WIFEXITED(wait_status) &&
        tail_find_line(&tool->messages, NULL, NULL, reason, sizeof(reason)))
        error_set(&err, ERROR_CONFIG, "%s", reason);
    else
        error_set(&err, ERROR_HOST, IMAGE_TOOL_PATH " was killed, or failed without a reason");
    tool->listener->ended(tool->listener, wait_status == 0 ? NULL : &err);
}

void image_tool_init(struct image_tool *tool, struct reactor *reactor,
                     struct step_listener *listener, int progress_fd)
{
    tool->reactor = reactor;
    tool->listener = listener;
    tool->progress_fd = progress_fd;
    tool->child.ended = take_end;
    tail_init(&tool->messages, tool->reactor, show_progress);
}

/* The keeper's own three streams are /dev/null. */
static _Noreturn void become_tool(const char **argv, const int streams[3])
{
    sigset_t none;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (streams[fd] >= 0)
            dup2(streams[fd], fd);
    }
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execv(argv[0], (char *const *)argv);
    dprintf(STDERR_FILENO, "cannot run %s: %m\n", argv[0]);
    _exit(EXIT_FAILURE);
}

enum step_result image_tool_run(struct image_tool *tool, const char *const *arguments, int input_fd,
                                int output_fd, struct error *err)
{
    char path[PATH_MAX];
    const char *argv[TOOL_ARGUMENTS_MAX + 3] = {path, "--progress"};
    size_t count = tool->progress_fd >= 0 ? 2 : 1;

    while (*arguments)
        argv[count++] = *arguments++;
    if (installed_path(IMAGE_TOOL_PATH, path, err) < 0)
        return STEP_FAILED;

    AUTO_CLOSE int messages_fd = tail_open(&tool->messages, err);
    if (messages_fd < 0)
        return STEP_FAILED;
    pid_t pid = fork_tied(SIGTERM);
    if (pid == 0)
        become_tool(argv, (int[]){input_fd, output_fd, messages_fd});
    if (pid < 0)
        return spawn_failure(path, err);
    reactor_adopt(tool->reactor, &tool->child, pid);
    return STEP_PENDING;
}

void image_tool_cancel(struct image_tool *tool)
{
    if (tool->child.pid)
        kill(tool->child.pid, SIGTERM);
    reactor_disown(tool->reactor, &tool->child);
    tail_close(&tool->messages);
}
