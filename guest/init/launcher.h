/* What sets init apart from the processes that it starts, and how it starts them. */
#pragma once

#include "guest/init/cgroup.h"
#include "protocol/wire.h"

/* Blocks every signal, and puts init ahead of the guest's other work. */
void process_become_init(void);

/* Undoes that, in a child. */
void process_become_ordinary(void);

/*
 * PID 1 becomes the program that `request` names in its `init` keys, and this returns in a child,
 * which serves on. On failure it returns in PID 1.
 */
int process_hand_over(const struct frame *request, struct error *err);

/* Init's non-blocking ends of a command's streams; -1 for those that it lacks. */
struct process {
    pid_t pid;
    struct cgroup cgroup;
    int input;
    int outputs[2];
    bool has_terminal;
    /* The command's end. While it is held, the command may close its own and open /dev/tty. */
    int terminal_peer;
};

/* Starts what an EXEC asks for. On failure, *status is 126 or 127 if the command is to blame. */
int process_start(const struct frame *request, struct process *process, unsigned *status,
                  struct error *err);

/* Sets the size of `terminal` to the `rows` and `columns` of `frame`. */
void process_resize(int terminal, const struct frame *frame);
