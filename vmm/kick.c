#include "vmm/kick.h"

#include "base/io.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

int kick_open(struct kick *kick, struct error *err)
{
    int ends[2] = {-1, -1};
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, KICK_SIGNAL);
    kick->signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (kick->signal_fd < 0 || pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return error_host(err, "cannot create a vCPU's descriptors: %m; check `ulimit -n`");
    kick->receive_fd = ends[0];
    kick->send_fd = ends[1];
    /* The least there is. A user's pipes share a limit, and each counts as if it were full. */
    fcntl(kick->send_fd, F_SETPIPE_SZ, 1);
    return 0;
}

void kick_close(struct kick *kick)
{
    close_fd(&kick->send_fd);
    close_fd(&kick->receive_fd);
    close_fd(&kick->signal_fd);
}

int kick_aim_here(const struct kick *kick, int vcpu_fd, struct error *err)
{
    /* struct kvm_signal_mask, with the kernel's sigset_t. */
    struct {
        uint32_t length;
        uint8_t signals[8];
    } while_running = {sizeof(while_running.signals)};
    sigset_t blocked;

    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    sigdelset(&blocked, KICK_SIGNAL);
    memcpy(while_running.signals, &blocked, sizeof(while_running.signals));
    if (ioctl(vcpu_fd, KVM_SET_SIGNAL_MASK, &while_running) < 0 ||
        fcntl(kick->receive_fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}) < 0 ||
        fcntl(kick->receive_fd, F_SETSIG, KICK_SIGNAL) < 0 ||
        fcntl(kick->receive_fd, F_SETFL, O_NONBLOCK | O_ASYNC) < 0)
        return error_host(err, "cannot set up a vCPU's signal: %m");
    return 0;
}

void kick_send(const struct kick *kick)
{
    write_full(kick->send_fd, "", 1);
}

/* The pipe last: before Linux 5.14, only a write to an empty one is sure to signal. */
void kick_clear(const struct kick *kick)
{
    struct signalfd_siginfo ignored;

    for (int fd = kick->signal_fd; read(fd, &ignored, sizeof(ignored)) > 0;)
        fd = kick->receive_fd;
}
