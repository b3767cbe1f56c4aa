#include "base/io.h"
#include "guest/pod/pod_tool.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>

/* More than a terminal holds. What the process left running cannot keep the end from coming. */
#define LEFT_READS_MAX 64

/* The container's terminal does the echoing and the editing, so this one passes bytes alone. */
int pod_terminal_listen(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {AF_UNIX};
    struct termios mode = {0};

    strncpy(address.sun_path, path, sizeof(address.sun_path) - 1);
    tcgetattr(STDIN_FILENO, &mode);
    cfmakeraw(&mode);
    if (tcsetattr(STDIN_FILENO, TCSANOW, &mode) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
        return error_host(err, "the guest cannot prepare a terminal: %m");
    return take_fd(&fd);
}

int pod_terminal_accept(struct pod_terminal *terminal, int listener_fd, struct error *err)
{
    AUTO_CLOSE int fd = accept(listener_fd, NULL, NULL);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec name = {terminal->input, sizeof(terminal->input)};
    struct msghdr message = {.msg_iov = &name,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};

    if (recvmsg(fd, &message, 0) < 0 || message.msg_controllen < CMSG_LEN(sizeof(int)))
        return error_host(err, "crun has made no terminal");
    memcpy(&terminal->master_fd, CMSG_DATA((struct cmsghdr *)control), sizeof(int));
    fcntl(terminal->master_fd, F_SETFL, O_NONBLOCK);
    pod_terminal_resize(terminal);
    return 0;
}

void pod_terminal_resize(const struct pod_terminal *terminal)
{
    struct winsize size;

    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(terminal->master_fd, TIOCSWINSZ, &size);
}

/* Returns whether there was any. */
static bool pass_terminal_output(struct pod_terminal *terminal)
{
    char output[sizeof(terminal->input)];
    ssize_t length = read(terminal->master_fd, output, sizeof(output));

    if (length <= 0 && errno != EAGAIN)
        close_fd(&terminal->master_fd);
    return length > 0 && write_full(STDOUT_FILENO, output, (size_t)length) == 0;
}

static void pass_terminal_input(struct pod_terminal *terminal, bool is_readable)
{
    if (is_readable) {
        ssize_t length = read(STDIN_FILENO, terminal->input, sizeof(terminal->input));

        if (length <= 0)
            close_fd(&terminal->master_fd);
        terminal->start = 0;
        terminal->end = length > 0 ? (size_t)length : 0;
    }
    if (terminal->start < terminal->end) {
        ssize_t length = write(terminal->master_fd, terminal->input + terminal->start,
                               terminal->end - terminal->start);

        terminal->start += length > 0 ? (size_t)length : 0;
    }
}

void pod_terminal_carry(struct pod_terminal *terminal, int other_fd)
{
    while (terminal->master_fd >= 0) {
        bool has_input = terminal->start < terminal->end;
        struct pollfd waits[] = {
            {other_fd, POLLIN},
            {has_input ? -1 : STDIN_FILENO, POLLIN},
            {terminal->master_fd, has_input ? POLLIN | POLLOUT : POLLIN},
        };

        if (poll(waits, ARRAY_SIZE(waits), -1) < 0 || waits[0].revents)
            return;
        pass_terminal_input(terminal, waits[1].revents);
        if (waits[2].revents & ~POLLOUT)
            pass_terminal_output(terminal);
    }
}

void pod_terminal_drain(struct pod_terminal *terminal)
{
    for (unsigned i = 0; i < LEFT_READS_MAX && pass_terminal_output(terminal); i++)
        continue;
}
