#include "guest/init/init_loop.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define TASKS_MAX 4096

static struct {
    struct task *tasks;
    unsigned task_count;
    struct pollfd watched[1 + TASKS_MAX * TASK_SLOTS];
} loop;

void *task_create(size_t size_bytes, void (*run)(struct task *task))
{
    struct task *task = loop.task_count < TASKS_MAX ? calloc(1, size_bytes) : NULL;

    if (!task) {
        errno = ENOMEM;
        return NULL;
    }
    *task = (struct task){.run = run, .next = loop.tasks, .is_due = true};
    loop.tasks = task;
    loop.task_count++;
    return task;
}

void task_watch(struct task *task, unsigned slot, int fd, int events)
{
    task->slots[slot] = (struct pollfd){.fd = fd, .events = (short)(fd >= 0 ? events : 0)};
}

static void reap_children(int signal_fd)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(signal_fd, &info, sizeof(info)) < 0)
        return;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        for (struct task *task = loop.tasks; task; task = task->next) {
            if (task->child != pid)
                continue;
            task->child = 0;
            task->child_status = status;
            task->is_due = true;
        }
    }
}

/* Returns whether any ran, and so may have made others. */
static bool run_due_tasks(void)
{
    bool any_ran = false;

    for (struct task *task = loop.tasks; task; task = task->next) {
        if (task->is_due && !task->is_finished) {
            task->is_due = false;
            task->run(task);
            any_ran = true;
        }
    }
    return any_ran;
}

static void free_finished_tasks(void)
{
    for (struct task **link = &loop.tasks; *link;) {
        struct task *task = *link;

        if (task->is_finished) {
            *link = task->next;
            loop.task_count--;
            free(task);
        } else {
            link = &task->next;
        }
    }
}

static void run_until_idle(void)
{
    while (run_due_tasks())
        free_finished_tasks();
}

/* Returns whether children have ended. */
static bool await_events(int signal_fd)
{
    nfds_t count = 0;

    loop.watched[count++] = (struct pollfd){.fd = signal_fd, .events = POLLIN};
    for (const struct task *task = loop.tasks; task; task = task->next) {
        for (unsigned slot = 0; slot < TASK_SLOTS; slot++) {
            if (task->slots[slot].events)
                loop.watched[count++] = task->slots[slot];
        }
    }
    if (poll(loop.watched, count, -1) < 0)
        return false;

    count = 1;
    for (struct task *task = loop.tasks; task; task = task->next) {
        for (unsigned slot = 0; slot < TASK_SLOTS; slot++) {
            if (task->slots[slot].events)
                task->slots[slot] = loop.watched[count++];
            task->is_due |= task_is_ready(task, slot);
        }
    }
    return loop.watched[0].revents != 0;
}

int loop_run(struct error *err)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signal_fd < 0)
        return error_host(err, "cannot watch for children: %m");
    for (;;) {
        run_until_idle();
        if (!await_events(signal_fd))
            continue;
        /* Tasks go first, so that they can still look a child up that has ended. */
        run_until_idle();
        reap_children(signal_fd);
    }
}
