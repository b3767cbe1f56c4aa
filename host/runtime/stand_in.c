#include "host/runtime/stand_in.h"

#include "base/io.h"
#include "base/unix_socket.h"
#include "host/common/deadline.h"
#include "host/common/keeper_protocol.h"
#include "host/common/own_paths.h"
#include "host/common/spawn.h"
#include "host/runtime/oci_config.h"
#include "protocol/pod.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define REPORT_FD       3
#define DEFAULT_COLUMNS 80
#define DEFAULT_ROWS    24

pid_t stand_in_fork(struct stand_in *stand_in, struct error *err)
{
    struct control_message report;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");

    pid_t pid = fork();
    if (pid == 0) {
        /* The engine waits for the end of every pipe that it has passed. */
        if (pair[1] != REPORT_FD)
            dup3(pair[1], REPORT_FD, O_CLOEXEC);
        close_range(REPORT_FD + 1, UINT_MAX, 0);
        stand_in->report_fd = REPORT_FD;
        setsid();
        return 0;
    }

    AUTO_CLOSE int report_fd = pair[0];
    close_fd(&pair[1]);
    if (pid < 0)
        return spawn_failure("the container's process on the host", err);
    if (control_receive(report_fd, &report, 0) <= 0)
        error_set(err, ERROR_HOST, "the container's process on the host was killed as it started");
    else if (control_check_answer(&report.frame, err) == 0)
        return pid;
    waitpid(pid, NULL, 0);
    return -1;
}

void stand_in_report(struct stand_in *stand_in, const struct error *err)
{
    /* If the engine has given up and killed the caller, it will never learn of this process. */
    bool is_awaited = !readable_by(stand_in->report_fd, 0);

    control_answer(stand_in->report_fd, err);
    close_fd(&stand_in->report_fd);
    if (err || !is_awaited)
        _exit(EXIT_FAILURE);
}

int stand_in_write_pid(const struct runtime_call *call, pid_t pid, struct error *err)
{
    char draft[PATH_MAX];

    if (!call->pid_file)
        return 0;
    if (path_format(draft, err, "%s.new", call->pid_file) < 0)
        return -1;

    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || dprintf(fd, "%d", pid) < 0 || rename(draft, call->pid_file) < 0)
        return error_host(err, "cannot write %s: %m", call->pid_file);
    return 0;
}

/* The engine takes the bytes that come with the descriptor for its name. */
static int send_terminal(const char *socket_path, int master_fd, struct error *err)
{
    AUTO_CLOSE int fd = unix_connect(socket_path, err);

    if (fd < 0)
        return -1;

    struct wire_buffer name = {.data = (void *)strdup("ptmx"), .length = strlen("ptmx")};
    if (control_send(fd, &name, &master_fd, 1, 0) < 0)
        return error_host(err, "cannot send a terminal to %s: %m", socket_path);
    return 0;
}

/* As its controlling terminal, it gives the stand-in a SIGWINCH when the engine resizes it. */
static int open_console(const char *socket_path, const json_t *process, struct error *err)
{
    AUTO_CLOSE int master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    AUTO_CLOSE int fd = master_fd < 0 || unlockpt(master_fd) < 0
                            ? -1
                            : ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct winsize size = {(unsigned short)oci_number(process, "consoleSize.height"),
                           (unsigned short)oci_number(process, "consoleSize.width")};

    if (fd < 0 || ioctl(fd, TIOCSWINSZ, &size) < 0 || ioctl(fd, TIOCSCTTY, 0) < 0 ||
        dup2(fd, STDIN_FILENO) < 0 || dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0)
        return error_host(err, "cannot make a terminal: %m");
    return send_terminal(socket_path, master_fd, err);
}

int stand_in_prepare(struct stand_in *stand_in, const struct runtime_call *call,
                     const json_t *process, struct error *err)
{
    bool is_forked = stand_in->report_fd >= 0;
    char score[sizeof("-9223372036854775808")];
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if ((stand_in->signal_fd = signalfd(-1, &all, SFD_CLOEXEC)) < 0)
        return error_host(err, "cannot catch signals: %m");
    snprintf(score, sizeof(score), "%lld", oci_number(process, "oomScoreAdj"));
    write_text_file("/proc/self/oom_score_adj", score);

    stand_in->has_terminal = json_is_true(oci_at(process, "terminal"));
    if ((stand_in->has_terminal && is_forked) != (call->console_socket != NULL))
        return error_config(err, "give --console-socket for a process that has a terminal and is "
                                 "detached, and for no other");
    if (call->console_socket && open_console(call->console_socket, process, err) < 0)
        return -1;
    /* The terminal in the guest does the echoing and the editing. */
    if (stand_in->has_terminal && tcgetattr(STDIN_FILENO, &stand_in->terminal_before) == 0) {
        struct termios raw = stand_in->terminal_before;

        cfmakeraw(&raw);
        stand_in->restores_terminal = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0 && !is_forked;
    }
    return 0;
}

static struct winsize own_terminal_size(void)
{
    struct winsize size = {0};

    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    return (struct winsize){size.ws_row ?: DEFAULT_ROWS, size.ws_col ?: DEFAULT_COLUMNS};
}

pid_t stand_in_launch(struct stand_in *stand_in, thimble_guest *guest, const char *const *argv,
                      const char *key, struct error *err)
{
    struct winsize size = own_terminal_size();
    char size_text[sizeof("65535x65535")];
    AUTO_FREE char *answer = NULL;

    snprintf(size_text, sizeof(size_text), "%ux%u", size.ws_col, size.ws_row);
    stand_in->process = pod_guest_exec(
        guest, argv,
        POD_ARGV("stdin", "true", stand_in->has_terminal ? "terminal" : NULL, size_text), err);
    if (!stand_in->process ||
        pod_guest_call(guest, POD_ARGV(POD_TOOL, "await", key), POD_PATIENCE, &answer, err) < 0)
        return -1;

    long pid = strtol(answer, NULL, 10);
    return pid > 0 && pid <= INT32_MAX ? (pid_t)pid
                                       : error_guest(err, "the guest has named no process");
}

static void pass_on_signal(const struct stand_in *stand_in)
{
    struct signalfd_siginfo info;

    if (read(stand_in->signal_fd, &info, sizeof(info)) != sizeof(info) ||
        info.ssi_signo == SIGCHLD || info.ssi_signo == SIGPIPE)
        return;

    struct winsize size = own_terminal_size();
    if (info.ssi_signo == SIGWINCH && stand_in->has_terminal)
        thimble_process_resize(stand_in->process, size.ws_col, size.ws_row, NULL);
    else
        thimble_process_signal(stand_in->process, (int)info.ssi_signo, NULL);
}

int stand_in_serve(struct stand_in *stand_in)
{
    struct thimble_status status;
    struct thimble_error error;
    int result;

    while ((result = thimble_process_relay(stand_in->process, STDIN_FILENO, STDOUT_FILENO,
                                           STDERR_FILENO, stand_in->signal_fd, &status, &error)) ==
           0)
        pass_on_signal(stand_in);
    thimble_process_close(stand_in->process);
    stand_in_leave_terminal(stand_in);
    if (result > 0)
        return status.code;
    dprintf(STDERR_FILENO, "thimble-runtime: %s\n", error.message);
    return STAND_IN_KILLED;
}

void stand_in_leave_terminal(const struct stand_in *stand_in)
{
    if (stand_in->restores_terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &stand_in->terminal_before);
}
