/* Starts a container's process through crun, and is its parent until it ends. */
#include "base/io.h"
#include "guest/pod/pod_tool.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SIGNAL_STATUS_BASE 128
#define CONSOLE_NAME       "console"
#define PID_NAME           "pid"

struct supervision {
    const char *key;
    int outcome_fd, console_fd, signal_fd;
    pid_t pid;
    struct pod_terminal terminal;
};

/* A FIFO, so that `await` may come before the process or after it. */
static int open_outcome(const char *key, int flags)
{
    struct pod_path path = pod_path(POD_BUNDLES "/%s.outcome", key);

    mkfifo(path.text, S_IRWXU);

    int fd = open(path.text, flags | O_CLOEXEC);
    if (flags == O_RDONLY)
        unlink(path.text);
    return fd;
}

int pod_await(char **arguments, struct error *err)
{
    AUTO_CLOSE int fd = open_outcome(arguments[0], O_RDONLY);
    char outcome[ERROR_MESSAGE_BYTES] = "";

    if (read_full(fd, outcome, sizeof(outcome) - 1) <= 0)
        return error_host(err, "the container's supervisor in the guest has failed");
    if (outcome[0] != '+')
        return error_config(err, "%s", outcome + 1);
    puts(outcome + 1);
    return 0;
}

/* From here on, the working directory is the key's own. */
static int prepare(struct supervision *supervision, struct error *err)
{
    struct pod_path folder = pod_path(POD_BUNDLES "/%s", supervision->key);
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    supervision->outcome_fd = open_outcome(supervision->key, O_WRONLY);
    supervision->signal_fd = signalfd(-1, &all, SFD_CLOEXEC);
    supervision->terminal.master_fd = -1;
    write_text_file(OOM_SCORE_PATH, "-1000");
    if (supervision->signal_fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1UL, 0UL, 0UL, 0UL) < 0 ||
        mkdir(folder.text, S_IRWXU) < 0 || chdir(folder.text) < 0)
        return error_host(err, "the guest cannot prepare for the process: %m");
    supervision->console_fd = -1;
    if (isatty(STDIN_FILENO))
        return supervision->console_fd = pod_terminal_listen(CONSOLE_NAME, err);
    return 0;
}

/*
 * When the host lets go, init kills this process with its group and its cgroup, which the
 * container's process has left. So a guard leaves them too, and passes the kill on.
 */
static int post_guard(pid_t pid)
{
    AUTO_CLOSE int target_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    int life[2], away[2];
    char byte;

    if (target_fd < 0 || pipe(life) < 0 || pipe(away) < 0)
        return -1;

    pid_t guard = fork();
    if (guard == 0) {
        setsid();
        write_text_file(CGROUP_MOUNT "/cgroup.procs", "0");
        dup2(life[0], STDIN_FILENO);
        dup2(target_fd, STDOUT_FILENO);
        syscall(SYS_close_range, STDERR_FILENO, UINT32_MAX, 0);
        read_full(STDIN_FILENO, &byte, sizeof(byte));
        syscall(SYS_pidfd_send_signal, STDOUT_FILENO, SIGKILL, NULL, 0);
        _exit(EXIT_SUCCESS);
    }
    close(away[1]);
    return guard < 0 ? -1 : (int)read_full(away[0], &byte, sizeof(byte));
}

/* `verb` has room for the options that both verbs take, and the container. */
static int launch(struct supervision *supervision, const char **verb, const char *container,
                  struct error *err)
{
    const char *key = supervision->key, **end = verb;
    struct pod_path pid_option = pod_path("--pid-file=" POD_BUNDLES "/%s/" PID_NAME, key);
    struct pod_path console = pod_path("--console-socket=" POD_BUNDLES "/%s/" CONSOLE_NAME, key);
    char pid[sizeof("2147483647")];

    while (*end)
        end++;
    *end++ = pid_option.text;
    if (supervision->console_fd >= 0)
        *end++ = console.text;
    *end = container;
    if (pod_run_crun(key, verb, err) < 0 ||
        (supervision->console_fd >= 0 &&
         pod_terminal_accept(&supervision->terminal, supervision->console_fd, err) < 0))
        return -1;
    pod_read(PID_NAME, pid, sizeof(pid));
    supervision->pid = (pid_t)strtol(pid, NULL, 10);
    return post_guard(supervision->pid) < 0 ? error_host(err, "cannot watch the process: %m") : 0;
}

static bool has_ended(pid_t pid, int *status)
{
    pid_t ended;

    while ((ended = waitpid(-1, status, WNOHANG)) > 0 && ended != pid)
        continue;
    return ended == pid;
}

/* Tells `await` the result of the launch. */
static int supervise(struct supervision *supervision, int result, const struct error *err)
{
    struct signalfd_siginfo info;
    int status;

    if (result < 0) {
        dprintf(supervision->outcome_fd, "-%s", err->message);
        return EXIT_FAILURE;
    }
    dprintf(supervision->outcome_fd, "+%d", supervision->pid);
    close_fd(&supervision->outcome_fd);
    while (!has_ended(supervision->pid, &status)) {
        pod_terminal_carry(&supervision->terminal, supervision->signal_fd);
        if (read(supervision->signal_fd, &info, sizeof(info)) != sizeof(info))
            continue;
        if (info.ssi_signo == SIGWINCH && supervision->console_fd >= 0)
            pod_terminal_resize(&supervision->terminal);
        else if (info.ssi_signo != SIGCHLD)
            kill(supervision->pid, (int)info.ssi_signo);
    }
    pod_terminal_drain(&supervision->terminal);
    return WIFSIGNALED(status) ? SIGNAL_STATUS_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Once for a pod, before its own sysctls. */
static void settle_kernel(void)
{
    /* A container may ask for as many open files as its host would allow. */
    write_text_file("/proc/sys/fs/nr_open", "2147483584");
    /* Init has opened these to every user. A new network namespace would have them closed. */
    write_text_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "1024");
    write_text_file("/proc/sys/net/ipv4/ping_group_range", "1 0");
}

int pod_create(char **arguments, struct error *err)
{
    struct supervision supervision = {arguments[0]};
    struct pod_path config = pod_path("--config=" POD_GRANTS "/%s" POD_JSON_SUFFIX, arguments[0]);
    const char *verb[] = {"create", config.text, NULL, NULL, NULL, NULL};
    bool has_shared_memory = arguments[1] && arguments[2];

    if (mkdir(CGROUP_MOUNT POD_CGROUPS, 0755) == 0)
        settle_kernel();
    bool failed = prepare(&supervision, err) < 0 || pod_mount_root(arguments[0], err) < 0 ||
                  (has_shared_memory && pod_mount_shared_memory(arguments[1], arguments[2], err)) ||
                  launch(&supervision, verb, arguments[0], err) < 0;
    return supervise(&supervision, failed ? -1 : 0, err);
}

int pod_exec(char **arguments, struct error *err)
{
    struct supervision supervision = {arguments[1]};
    struct pod_path process = pod_path("--process=" POD_GRANTS "/%s" POD_JSON_SUFFIX, arguments[1]);
    const char *verb[] = {"exec", "--detach", process.text, NULL, NULL, NULL, NULL};
    bool failed =
        prepare(&supervision, err) < 0 || launch(&supervision, verb, arguments[0], err) < 0;

    pod_remove_folder(supervision.key);
    return supervise(&supervision, failed ? -1 : 0, err);
}
