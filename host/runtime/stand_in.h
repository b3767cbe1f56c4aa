/*
 * An engine wants a process on the host for each one in a container, to wait for and to signal. A
 * stand-in is that: it carries the streams and the signals, and ends with the same status.
 */
#pragma once

#include "host/runtime/pod_guest.h"

#include <termios.h>

#define STAND_IN_KILLED 137

struct stand_in {
    int report_fd; /* To the process that has forked it, until it is ready; else -1. */
    int signal_fd;
    bool has_terminal, restores_terminal;
    struct termios terminal_before;
    thimble_process *process;
};

/*
 * Forks a stand-in, which gets 0. The caller gets its ID once it has called stand_in_report(), or
 * -1 with the error that it reported.
 */
pid_t stand_in_fork(struct stand_in *stand_in, struct error *err);
/* With an error, or if nobody waits for it any more, the stand-in ends here. */
void stand_in_report(struct stand_in *stand_in, const struct error *err);
int stand_in_write_pid(const struct runtime_call *call, pid_t pid, struct error *err);

/* Takes the terminal and the place before the OOM killer that the OCI `process` asks for. */
int stand_in_prepare(struct stand_in *stand_in, const struct runtime_call *call,
                     const json_t *process, struct error *err);

/* Runs POD_TOOL's `create` or `exec` for that key. Returns the process's ID in the guest. */
pid_t stand_in_launch(struct stand_in *stand_in, thimble_guest *guest, const char *const *argv,
                      const char *key, struct error *err);

/* Returns the process's status. If the guest ends first, it says why on stderr. */
int stand_in_serve(struct stand_in *stand_in);
/* Gives a user's own terminal back as it was. stand_in_serve() does that too. */
void stand_in_leave_terminal(const struct stand_in *stand_in);
