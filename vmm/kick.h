/*
 * How the control thread interrupts a vCPU's KVM_RUN, which only a signal can do. A write to a pipe
 * has Linux send that signal, so the monitor has no call that could signal anybody else. KVM
 * unblocks the signal only while it runs the guest, so no handler ever runs or has to return.
 */
#pragma once

#include "base/error.h"

#include <signal.h>

/* Every thread blocks it. */
#define KICK_SIGNAL SIGURG

struct kick {
    int send_fd;               /* The control thread's. */
    int receive_fd, signal_fd; /* The vCPU's. */
};

#define KICK_CLOSED ((struct kick){-1, -1, -1})

/* Set-up. */
int kick_open(struct kick *kick, struct error *err);
void kick_close(struct kick *kick);
/* On the vCPU's thread, before its filter: makes kicks interrupt this thread's runs of that vCPU.
 */
int kick_aim_here(const struct kick *kick, int vcpu_fd, struct error *err);

void kick_send(const struct kick *kick);
/* Until the vCPU's thread has called this, each KVM_RUN after a kick ends at once. */
void kick_clear(const struct kick *kick);
