/* `thimble migrate`: runs the command that leads to the receiver, and sends the guest through it.
 */
#include "host/cli/selection.h"
#include "host/common/deadline.h"
#include "host/common/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Room for the two sides to work at the same time. Linux allows every user this much. */
#define PIPE_BYTES (1024 * 1024)
/* How long the command may take to end once the stream is closed. */
#define COMMAND_END_MS 5000

struct transport {
    pid_t pid;
    int in_fd, out_fd; /* Its stdout and its stdin. */
};

static int open_transport(struct transport *transport, char **command, struct error *err)
{
    int to[2], from[2];

    if (pipe2(to, O_CLOEXEC) < 0 || pipe2(from, O_CLOEXEC) < 0)
        return error_host(err, "cannot create a pipe: %m");
    fcntl(to[1], F_SETPIPE_SZ, PIPE_BYTES);

    AUTO_CLOSE int stdin_fd = to[0];
    AUTO_CLOSE int stdout_fd = from[1];
    struct spawn spawn = {(const char *const *)command, (int[]){stdin_fd, stdout_fd, STDERR_FILENO},
                          3};
    *transport = (struct transport){spawn_program(&spawn, err), from[0], to[1]};
    return transport->pid < 0 ? -1 : 0;
}

/* So that what the command has to say comes first. Its status tells nothing of the guest. */
static void close_transport(struct transport *transport)
{
    AUTO_CLOSE int process_fd = (int)syscall(SYS_pidfd_open, transport->pid, 0);

    close_fd(&transport->in_fd);
    close_fd(&transport->out_fd);
    if (!readable_by(process_fd, deadline_after(COMMAND_END_MS)))
        kill(transport->pid, SIGTERM);
    waitpid(transport->pid, NULL, WNOHANG);
}

/* An interrupted migration still ends by saying where the guest is. */
static void cancel_on_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);

    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd >= 0 && sigprocmask(SIG_BLOCK, &signals, NULL) == 0)
        thimble_set_cancel_fd(fd);
}

static void print_figures(const char *text, bool as_json)
{
    json_auto_t *figures = json_loads(text, 0, NULL);

    if (as_json)
        puts(text);
    else
        printf("Moved %s: %.1f MiB in %.1f s, in %lld rounds; its longest pause was %.0f ms\n",
               text_member(figures, "name"), (double)number_member(figures, "sent_bytes") / MIB,
               (double)number_member(figures, "time_ms") / 1000, number_member(figures, "rounds"),
               (double)number_member(figures, "pause_ns") / NS_PER_MS);
}

static int migrate(thimble_guest *guest, const struct invocation *invocation)
{
    bool is_quiet = invocation_flag(invocation, "quiet");
    bool as_json = invocation_flag(invocation, "json");
    struct transport transport;
    struct thimble_error error;
    struct error err;

    if (open_transport(&transport, invocation->command, &err) < 0)
        return complain("%s", err.message);
    cancel_on_signals();

    AUTO_FREE char *figures = thimble_migrate(guest, transport.in_fd, transport.out_fd,
                                              is_quiet ? -1 : STDERR_FILENO, &error);
    close_transport(&transport);
    if (!figures)
        return report(&error);
    if (as_json || !is_quiet)
        print_figures(figures, as_json);
    return 0;
}

int command_migrate(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print what the move took as a JSON object"},
        {"quiet", NULL, "show no progress"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME [--] COMMAND...",
        "Move a running guest to another host. COMMAND leads to `thimble receive` there,\n"
        "as `ssh HOST thimble receive NAME` does.",
        flags,
        .least = 1,
        .most = 1,
        .takes_command = true};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (!invocation.command[0])
        return complain("there is no command; write `thimble migrate NAME -- ssh HOST thimble "
                        "receive NAME`");

    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    status = guest ? migrate(guest, &invocation) : report(&error);
    thimble_close(guest);
    return status;
}
