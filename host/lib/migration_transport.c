/* Runs the command that leads to a migration's receiver, and sends the guest through it. */
#include "host/common/deadline.h"
#include "host/common/public_error.h"
#include "host/common/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Room for the two sides to work at the same time. Linux allows every user this much. */
#define PIPE_BYTES (1024 * 1024)
/* How long the command may take to end once the stream is closed, and again after SIGTERM. */
#define COMMAND_END_MS 5000

struct migration_transport {
    pid_t pid;
    int process_fd;
    int in_fd, out_fd; /* Its stdout and its stdin. */
};

static int open_transport(struct migration_transport *transport, const char *const *argv,
                          int stderr_fd, struct error *err)
{
    int to[2], from[2];

    if (!argv || !argv[0])
        return error_config(err, "there is no command; give one that leads to `thimble receive`");
    if (pipe2(to, O_CLOEXEC) < 0)
        return error_host(err, "cannot create a pipe: %m");
    AUTO_CLOSE int stdin_fd = to[0];
    transport->out_fd = to[1];
    fcntl(to[1], F_SETPIPE_SZ, PIPE_BYTES);

    if (pipe2(from, O_CLOEXEC) < 0)
        return error_host(err, "cannot create a pipe: %m");
    AUTO_CLOSE int stdout_fd = from[1];
    transport->in_fd = from[0];

    transport->pid =
        spawn_program(&(struct spawn){argv, (int[]){stdin_fd, stdout_fd, stderr_fd}, 3}, err);
    if (transport->pid < 0)
        return -1;
    transport->process_fd = (int)syscall(SYS_pidfd_open, transport->pid, 0);
    return 0;
}

/* Waits, so that what the command has to say comes first. Its status tells nothing of the guest. */
static void close_transport(struct migration_transport *transport)
{
    static const int signals[] = {SIGTERM, SIGKILL};

    close_fd(&transport->in_fd);
    close_fd(&transport->out_fd);
    for (size_t i = 0; i < ARRAY_SIZE(signals) && transport->process_fd >= 0; i++) {
        if (!readable_by(transport->process_fd, deadline_after(COMMAND_END_MS)))
            syscall(SYS_pidfd_send_signal, transport->process_fd, signals[i], NULL, 0);
    }
    if (transport->pid > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(transport->pid, NULL, 0));
    close_fd(&transport->process_fd);
}

char *thimble_migrate_through(thimble_guest *guest, const char *const *argv, int stderr_fd,
                              int progress_fd, struct thimble_error *error)
{
    struct migration_transport transport = {-1, -1, -1, -1};
    char *figures = NULL;
    struct error err;

    if (open_transport(&transport, argv, stderr_fd, &err) < 0)
        error_export(&err, error);
    else
        figures = thimble_migrate(guest, transport.in_fd, transport.out_fd, progress_fd, error);
    close_transport(&transport);
    return figures;
}
