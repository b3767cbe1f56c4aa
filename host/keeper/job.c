#include "host/keeper/job.h"

#include "host/common/spawn.h"

#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* On the channel, one byte is a checkpoint or the leave to pass it, and more is a struct error. */
#define MARK_BYTES 1

static int compare_fds(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

void close_other_fds(int *fds, size_t count)
{
    unsigned first = STDERR_FILENO + 1;

    qsort(fds, count, sizeof(*fds), compare_fds);
    for (size_t i = 0; i < count; i++) {
        if ((unsigned)fds[i] > first)
            close_range(first, (unsigned)fds[i] - 1, 0);
        first = (unsigned)fds[i] + 1;
    }
    close_range(first, UINT_MAX, 0);
}

static _Noreturn void exit_with(int result, int channel_fd, const struct error *err)
{
    if (result < 0)
        send(channel_fd, err, sizeof(*err), MSG_NOSIGNAL);
    _exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* The keeper has blocked the signals that this waits for. Returns the worker's wait status. */
static int supervise(pid_t worker)
{
    sigset_t signals;
    int status = 0;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    while (waitpid(worker, &status, WNOHANG) == 0) {
        if (sigwaitinfo(&signals, NULL) == SIGTERM)
            kill(worker, SIGKILL);
    }
    return status;
}

static _Noreturn void run_task(struct job_task *task, int channel_fd)
{
    struct error err;
    sigset_t none;

    task->fds[task->fd_count++] = channel_fd;
    close_other_fds(task->fds, task->fd_count);
    if (task->prepare && task->prepare(task->context, &err) < 0)
        exit_with(-1, channel_fd, &err);

    pid_t worker = task->prepare ? fork_tied(SIGKILL) : 0;
    if (worker == 0) {
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        exit_with(task->work(task->context, channel_fd, &err), channel_fd, &err);
    }

    int result = worker < 0 ? spawn_failure("a job", &err) : 0;
    int status = worker < 0 ? 0 : supervise(worker);
    task->clean_up(task->context, result == 0 && status == 0);
    if (status != 0)
        _exit(EXIT_FAILURE);
    exit_with(result, channel_fd, &err);
}

static void report(struct job *job, const struct error *err)
{
    if (job->is_awaited) {
        job->is_awaited = false;
        job->listener->ended(job->listener, job->is_discarded ? NULL : err);
    }
}

/* Returns the length of the message. */
static ssize_t receive(struct job *job)
{
    struct error message;
    ssize_t length = recv(job->channel.fd, &message, sizeof(message), MSG_DONTWAIT);

    if (length == sizeof(message))
        job->failure = message;
    return length;
}

static void read_channel(struct fd_watch *watch)
{
    struct job *job = CONTAINER_OF(watch, struct job, channel);
    ssize_t length = receive(job);

    if (length == MARK_BYTES && !job->is_discarded)
        report(job, NULL);
    else if (length == 0)
        reactor_close(job->reactor, watch);
}

static void take_end(struct child *child, int wait_status)
{
    struct job *job = CONTAINER_OF(child, struct job, child);

    while (job->channel.fd >= 0 && receive(job) > 0)
        ;
    reactor_close(job->reactor, &job->channel);
    if (wait_status != 0 && !job->failure.message[0])
        error_set(&job->failure, ERROR_HOST, "the process that was doing the work was killed");
    report(job, job->failure.message[0] ? &job->failure : NULL);
}

void job_init(struct job *job, struct reactor *reactor, struct step_listener *listener)
{
    job->reactor = reactor;
    job->listener = listener;
    job->child.ended = take_end;
    job->channel = (struct fd_watch){-1, read_channel};
}

enum step_result job_start(struct job *job, struct job_task *task, struct error *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");
    AUTO_CLOSE int channel_fd = pair[1];
    pid_t pid =
        reactor_watch(job->reactor, &job->channel, pair[0], EPOLLIN) < 0 ? -1 : fork_tied(SIGTERM);
    if (pid == 0)
        run_task(task, channel_fd);
    if (pid < 0) {
        spawn_failure("a job", err);
        reactor_close(job->reactor, &job->channel);
        return STEP_FAILED;
    }
    reactor_adopt(job->reactor, &job->child, pid);
    job->failure.message[0] = '\0';
    job->is_discarded = false;
    job->is_awaited = true;
    return STEP_PENDING;
}

enum step_result job_proceed(struct job *job, struct error *err)
{
    if (!job->child.pid) {
        *err = job->failure;
        return STEP_FAILED;
    }
    /* If this fails the job is ending, and its end will be reported. */
    send(job->channel.fd, "", MARK_BYTES, MSG_DONTWAIT | MSG_NOSIGNAL);
    job->is_awaited = true;
    return STEP_PENDING;
}

enum step_result job_discard(struct job *job)
{
    if (!job->child.pid)
        return STEP_DONE;
    kill(job->child.pid, SIGTERM);
    job->is_awaited = job->is_discarded = true;
    return STEP_PENDING;
}

void job_abandon(struct job *job)
{
    job_discard(job);
    job->is_awaited = false;
}

int job_checkpoint(int channel_fd, struct error *err)
{
    char mark = 0;

    if (send(channel_fd, &mark, MARK_BYTES, MSG_NOSIGNAL) < 0 ||
        recv(channel_fd, &mark, MARK_BYTES, 0) != MARK_BYTES)
        return error_host(err, "the guest's keeper has gone");
    return 0;
}
