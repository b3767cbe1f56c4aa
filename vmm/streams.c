#include "vmm/streams.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define FIRST_FREE_FD 3

/*
 * O_NONBLOCK would reach every process that shares the description, so a pipe or a terminal is
 * opened anew. Where that cannot be done, the flag is set, and cleared again at the end.
 */
static int open_unblocked(struct streams *streams, int fd)
{
    char path[sizeof("/proc/self/fd/") + 16];
    struct stat info;
    int flags = fcntl(fd, F_GETFL);
    int number, on = 1;

    if (fstat(fd, &info) < 0 || S_ISREG(info.st_mode) || flags & O_NONBLOCK)
        return fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FREE_FD);

    /* Opening a pseudo-terminal's master again would make a new one. */
    if (!S_ISSOCK(info.st_mode) && ioctl(fd, TIOCGPTN, &number) < 0) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        int reopened = open(path, (flags & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (reopened >= 0)
            return reopened;
    }
    streams->unblocked[fd] = ioctl(fd, FIONBIO, &on) == 0;
    return fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FREE_FD);
}

void streams_open(struct streams *streams)
{
    /* A root without /dev/null gets an eventfd, which is never readable and refuses most writes. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            eventfd(0, EFD_NONBLOCK);

    AUTO_CLOSE int unblocked = open_unblocked(streams, STDERR_FILENO);
    if (unblocked >= 0)
        dup2(unblocked, STDERR_FILENO);
}

/* A job in the background leaves the terminal's input and mode to the one in front. */
static bool in_background(void)
{
    pid_t foreground;

    return ioctl(STDIN_FILENO, TIOCGPGRP, &foreground) == 0 && foreground > 0 &&
           foreground != getpgrp();
}

int streams_for_console(struct streams *streams, struct console_stdio *console, struct error *err)
{
    *console = (struct console_stdio){-1, open_unblocked(streams, STDOUT_FILENO)};
    if (console->output_fd < 0)
        return error_host(err, "cannot use stdout for the console: %m");
    if (!in_background()) {
        console->input_fd = open_unblocked(streams, STDIN_FILENO);
        console->escape = ioctl(STDIN_FILENO, TCGETS, &streams->mode) == 0;
    }
    return 0;
}

void streams_hand_over(struct streams *streams, const struct console_stdio *console)
{
    /* Output is still processed, so that the monitor's own lines start at the margin. */
    struct termios raw = streams->mode;

    raw.c_iflag &= ~(tcflag_t)(IGNBRK | BRKINT | PARMRK | ISTRIP | INLCR | IGNCR | ICRNL | IXON);
    raw.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON | ISIG | IEXTEN);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    streams->raw = console->escape && ioctl(STDIN_FILENO, TCSETS, &raw) == 0;

    if (!streams->raw && !streams->unblocked[STDIN_FILENO])
        close(STDIN_FILENO);
    if (!streams->unblocked[STDOUT_FILENO])
        close(STDOUT_FILENO);
}

bool streams_terminal_size(const struct streams *streams, uint16_t *columns, uint16_t *rows)
{
    struct winsize size;

    if (!streams->raw || ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0)
        return false;
    *columns = size.ws_col;
    *rows = size.ws_row;
    return true;
}

void streams_restore(const struct streams *streams)
{
    int off = 0;

    if (streams->raw)
        ioctl(STDIN_FILENO, TCSETS, &streams->mode);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (streams->unblocked[fd])
            ioctl(fd, FIONBIO, &off);
}
