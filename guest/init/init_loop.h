/*
 * Init's one thread: tasks that wait for descriptors and for children. Serving a command that
 * already runs takes no new process, so it goes on through a fork bomb.
 */
#pragma once

#include "base/error.h"

#include <poll.h>
#include <sys/types.h>

#define TASK_SLOTS 4

/* The first member of whatever it drives. */
struct task {
    /* Does what it can without blocking, then says what it waits for. */
    void (*run)(struct task *task);
    struct task *next;
    struct pollfd slots[TASK_SLOTS];
    pid_t child; /* The task runs when this ends; then it is 0, and `child_status` is set. */
    int child_status;
    bool is_due;
    bool is_finished; /* Set it, and the loop frees the task. */
};

/* Returns `size_bytes` of zeros that begin with a task, which runs soon; or NULL. */
void *task_create(size_t size_bytes, void (*run)(struct task *task));

/* With no events, or a negative descriptor, the slot waits for nothing. */
void task_watch(struct task *task, unsigned slot, int fd, int events);

static inline bool task_is_ready(const struct task *task, unsigned slot)
{
    return task->slots[slot].revents != 0;
}

/* Runs the tasks and reaps every child. SIGCHLD must be blocked. Returns only on failure. */
int loop_run(struct error *err);
