#include "tools/bench/interruption.h"

#include "host/common/deadline.h"

#include <signal.h>
#include <sys/eventfd.h>

static volatile sig_atomic_t caught;
static int caught_fd = -1;

static void note_signal(int number)
{
    int saved = errno;

    caught = number;
    eventfd_write(caught_fd, 1);
    errno = saved;
}

int interruption_catch(struct error *err)
{
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};

    caught_fd = eventfd(0, EFD_CLOEXEC);
    if (caught_fd < 0)
        return error_host(err, "cannot make an eventfd: %m");
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    return 0;
}

int interruption_signal(void)
{
    return caught;
}

int interruption_fd(void)
{
    return caught_fd;
}

int sleep_or_fail(uint64_t time_ns, struct error *err)
{
    return readable_by(caught_fd, monotonic_ns() + time_ns) ? error_host(err, "interrupted") : 0;
}
