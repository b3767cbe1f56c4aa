#include "guest/init/launcher.h"

#include "base/io.h"
#include "guest/init/environment.h"
#include "guest/init/system.h"
#include "guest/init/user.h"
#include "guest/init/vfork.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define INIT_NICENESS     (-20)
#define OPEN_FILES_SOFT   65536
#define OPEN_FILES_HARD   524288
#define DEFAULT_ROWS      24
#define DEFAULT_COLUMNS   80
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND  127
#define OOM_SCORE_PATH    "self/oom_score_adj"

enum launch_step {
    LAUNCH_PREPARE,
    LAUNCH_ENTER_DIRECTORY,
    LAUNCH_EXECUTE,
};

/* The child shares this with init, which sleeps until the child has executed or failed. */
struct command_launch {
    char **arguments;
    const char *directory;
    struct user user;
    struct environment environment;
    int streams[3];
    bool has_terminal, is_builtin;
    enum launch_step step;
    int failure;
};

/* The kernel spares PID 1 when memory runs out. After a hand-over, init has to ask for that. */
static bool has_oom_exemption;

void process_become_init(void)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setpriority(PRIO_PROCESS, 0, INIT_NICENESS);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_SOFT, OPEN_FILES_HARD});
}

void process_become_ordinary(void)
{
    sigset_t none;

    if (has_oom_exemption)
        system_write(system_fd(SYSTEM_PROC), OOM_SCORE_PATH, "0");
    setpriority(PRIO_PROCESS, 0, 0);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The values of `key`, which point into the request, and NULL. */
static char **list_values(const struct frame *request, const char *key)
{
    size_t count = 0;

    for (const char *value = NULL; (value = frame_next(request, key, value));)
        count++;
    char **values = calloc(count + 1, sizeof(*values));
    for (size_t i = 0; values && i < count; i++)
        values[i] = (char *)frame_next(request, key, i > 0 ? values[i - 1] : NULL);
    return values;
}

int process_hand_over(const struct frame *request, struct error *err)
{
    AUTO_FREE char **arguments = list_values(request, "init");
    int executed[2];
    char byte;

    if (!arguments || !arguments[0] || pipe2(executed, O_CLOEXEC) < 0)
        return error_host(err, "cannot prepare the image's init: %m");
    AUTO_CLOSE int wait_end = executed[0];
    AUTO_CLOSE int held_end = executed[1];
    pid_t server = fork();
    if (server < 0)
        return error_host(err, "cannot make way for the image's init: %m");
    if (server == 0) {
        close_fd(&held_end);
        read_full(wait_end, &byte, sizeof(byte));
        setsid();
        /* By this mark systemd knows not to wait 90 s for our end before it powers off. */
        program_invocation_name[0] = '@';
        has_oom_exemption = system_write(system_fd(SYSTEM_PROC), OOM_SCORE_PATH, "-1000") == 0;
        return 0;
    }

    process_become_ordinary();
    setenv("PATH", DEFAULT_PATH, true);
    execvp(arguments[0], arguments);
    error_set(err, ERROR_CONFIG, "cannot run %s as the guest's init: %m", arguments[0]);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    process_become_init();
    return -1;
}

void process_resize(int terminal, const struct frame *frame)
{
    struct winsize size = {
        .ws_row = (unsigned short)frame_number(frame, "rows", DEFAULT_ROWS),
        .ws_col = (unsigned short)frame_number(frame, "columns", DEFAULT_COLUMNS),
    };

    ioctl(terminal, TIOCSWINSZ, &size);
}

static int open_terminal(const struct frame *request, struct command_launch *launch,
                         struct process *process)
{
    int master =
        openat(system_fd(SYSTEM_TERMINALS), "ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);

    process->outputs[0] = master;
    if (master < 0 || unlockpt(master) < 0)
        return -1;
    process_resize(master, request);
    process->input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    for (unsigned i = 0; i < ARRAY_SIZE(launch->streams); i++) {
        launch->streams[i] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
        if (launch->streams[i] < 0)
            return -1;
    }
    process->terminal_peer = fcntl(launch->streams[0], F_DUPFD_CLOEXEC, 0);
    if (process->input < 0 || process->terminal_peer < 0)
        return -1;
    return fchown(process->terminal_peer, launch->user.owner.uid, (gid_t)-1);
}

/* Gives the command `stream`, a pipe to *ours or, if that is NULL, /dev/null. */
static int open_stream(struct command_launch *launch, int stream, int *ours)
{
    const struct owner *owner = &launch->user.owner;
    int ends[2];

    if (!ours) {
        launch->streams[stream] = fcntl(system_fd(SYSTEM_NULL), F_DUPFD_CLOEXEC, 0);
        return launch->streams[stream];
    }
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    launch->streams[stream] = ends[stream == STDIN_FILENO ? 0 : 1];
    *ours = ends[stream == STDIN_FILENO ? 1 : 0];
    /* Only a pipe's owner can open it again as /dev/stdout. */
    if (owner->uid != 0 && fchown(*ours, owner->uid, owner->gid) < 0)
        return -1;
    return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static int open_streams(const struct frame *request, struct command_launch *launch,
                        struct process *process)
{
    bool has_input = !frame_text(request, "detach") && frame_text(request, "stdin");

    if (launch->has_terminal)
        return open_terminal(request, launch, process);
    if (open_stream(launch, STDIN_FILENO, has_input ? &process->input : NULL) < 0 ||
        open_stream(launch, STDOUT_FILENO, &process->outputs[0]) < 0)
        return -1;
    return open_stream(launch, STDERR_FILENO, &process->outputs[1]);
}

/* By system call, since the C library's wrappers would act on init's threads, not the child. */
static int take_identity(const struct user *user)
{
    if (syscall(SYS_setgroups, user->group_count, user->groups) < 0 ||
        syscall(SYS_setgid, user->owner.gid) < 0)
        return -1;
    return (int)syscall(SYS_setuid, user->owner.uid);
}

static void become_command(struct command_launch *launch)
{
    setsid();
    for (int stream = 0; stream < (int)ARRAY_SIZE(launch->streams); stream++) {
        if (dup2(launch->streams[stream], stream) < 0)
            return;
    }
    if (launch->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return;
    process_become_ordinary();
    if (take_identity(&launch->user) < 0)
        return;
    launch->step = LAUNCH_ENTER_DIRECTORY;
    if (launch->directory && chdir(launch->directory) < 0)
        return;
    launch->step = LAUNCH_EXECUTE;
    /* Init has no use for an environment, so its own serves as the command's. */
    environ = launch->environment.variables;
    if (launch->is_builtin)
        syscall(SYS_execveat, system_fd(SYSTEM_PROC), "self/exe", launch->arguments, environ, 0);
    else
        execvp(launch->arguments[0], launch->arguments);
}

static void run_child(void *argument)
{
    struct command_launch *launch = argument;

    become_command(launch);
    launch->failure = errno;
    _exit(EXIT_FAILURE);
}

/* Root may have made the cgroup unfit for processes; then a command with no limit runs outside. */
static pid_t start_child(struct command_launch *launch, struct cgroup *cgroup)
{
    struct clone_args plain = {.flags = CLONE_VM | CLONE_VFORK, .exit_signal = SIGCHLD};
    struct clone_args inside = plain;
    long result = -1;

    inside.flags |= CLONE_INTO_CGROUP;
    inside.cgroup = (uint64_t)cgroup->fd;
    if (cgroup->number)
        result = vfork_with(&inside, run_child, launch);
    if (result < 0 && !cgroup->is_limited) {
        cgroup_kill(cgroup);
        result = vfork_with(&plain, run_child, launch);
    }
    if (result >= 0)
        return (pid_t)result;
    errno = (int)-result;
    return -1;
}

static int explain_failure(const struct command_launch *launch, unsigned *status, struct error *err)
{
    const char *name = launch->arguments[0];

    errno = launch->failure;
    if (launch->step == LAUNCH_PREPARE)
        return error_host(err, "cannot prepare a process for %s: %m", name);
    *status = STATUS_CANNOT_RUN;
    if (launch->step == LAUNCH_ENTER_DIRECTORY)
        return error_config(err, "cannot enter %s in the guest: %m", launch->directory);
    if (errno == ENOEXEC)
        return error_config(err, "cannot run %s: it has no #! line, or is for another CPU", name);
    if (errno != ENOENT && errno != ENOTDIR)
        return error_config(err, "cannot run %s: %m", name);
    *status = STATUS_NOT_FOUND;
    if (name[0] == '/' && access(name, F_OK) == 0)
        return error_config(err, "cannot run %s: the guest lacks its interpreter or loader", name);
    return error_config(err, "%s: command not found in the guest", name);
}

static int launch_command(const struct frame *request, struct command_launch *launch,
                          struct process *process, unsigned *status, struct error *err)
{
    if (user_find(frame_text(request, "user"), &launch->user, err) < 0)
        return -1;
    /* If this fails, so does entering it, with a message. */
    if (launch->directory)
        make_directories(launch->directory, 0755, launch->user.owner);
    if (environment_make(&launch->environment, request, launch->user.home, launch->has_terminal) <
            0 ||
        open_streams(request, launch, process) < 0)
        return error_host(err, "cannot prepare to run %s: %m", launch->arguments[0]);
    if (!frame_text(request, "memory_bytes") && !frame_text(request, "pids"))
        process->cgroup = cgroup_acquire();
    else if (cgroup_acquire_limited(&process->cgroup, request, err) < 0)
        return -1;
    process->pid = start_child(launch, &process->cgroup);
    if (process->pid < 0)
        return error_host(err, "the guest cannot start another process: %m");
    return launch->failure != 0 ? explain_failure(launch, status, err) : 0;
}

int process_start(const struct frame *request, struct process *process, unsigned *status,
                  struct error *err)
{
    AUTO_FREE char **arguments = list_values(request, "arg");
    struct command_launch launch = {
        .arguments = arguments,
        .directory = frame_text(request, "dir"),
        .streams = {-1, -1, -1},
        .is_builtin = frame_text(request, "builtin") != NULL,
        .has_terminal = frame_text(request, "terminal") && !frame_text(request, "detach"),
    };

    *process = (struct process){.cgroup.fd = -1,
                                .input = -1,
                                .outputs = {-1, -1},
                                .has_terminal = launch.has_terminal,
                                .terminal_peer = -1};
    *status = 0;
    if (!arguments || !arguments[0])
        return error_config(err, "there is no command to run");
    if (launch.directory && !*launch.directory)
        launch.directory = NULL;

    int result = launch_command(request, &launch, process, status, err);
    environ = NULL;
    environment_free(&launch.environment);
    for (unsigned i = 0; i < ARRAY_SIZE(launch.streams); i++)
        close_fd(&launch.streams[i]);
    if (result < 0) {
        cgroup_release(&process->cgroup);
        close_fd(&process->input);
        close_fd(&process->outputs[0]);
        close_fd(&process->outputs[1]);
        close_fd(&process->terminal_peer);
    }
    return result;
}
