/* thimble-relay in its jail, and what that jail refuses. */
#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/common/spawn.h"
#include "host/relay/relay_jail.h"
#include "host/relay/relay_protocol.h"
#include "jail/helper_jail.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

static struct error err;

static const char *status_of(pid_t pid)
{
    static char text[8192];
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ck_assert_int_gt(read_full(fd, text, sizeof(text) - 1), 0);
    return text;
}

/* Returns the other end of a socket that the relay is to get. */
static int connection_for(int *relays_fd)
{
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
    ck_assert_int_eq(fcntl(pair[1], F_SETFL, O_NONBLOCK), 0);
    *relays_fd = pair[1];
    return pair[0];
}

static void assert_carried(int from_fd, int to_fd)
{
    char got[8] = "";

    ck_assert_int_eq(write_full(from_fd, "bytes", strlen("bytes")), 0);
    ck_assert_int_eq(shutdown(from_fd, SHUT_WR), 0);
    ck_assert_int_eq(read_full(to_fd, got, sizeof(got) - 1), strlen("bytes"));
    ck_assert_str_eq(got, "bytes");
}

START_TEST(the_relay_is_jailed_when_it_carries_its_first_byte)
{
    int channel[2], ends[2], status;
    struct wire_buffer message = {0};

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel), 0);
    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *[]){RELAY_PROGRAM, NULL},
                                              .fds = (int[]){-1, -1, STDERR_FILENO, channel[1]},
                                              .fd_count = RELAY_FD_CHANNEL + 1},
                              &err);
    AUTO_CLOSE int host_fd = connection_for(&ends[0]);
    AUTO_CLOSE int guest_fd = connection_for(&ends[1]);
    ck_assert_int_gt(pid, 0);
    control_begin(&message, CONTROL_RELAY);
    ck_assert_int_eq(control_send(channel[0], &message, ends, 2, 0), 0);
    close(channel[1]), close(ends[0]), close(ends[1]);

    assert_carried(host_fd, guest_fd);
    const char *text = status_of(pid);
    assert_contains(text, "Seccomp:\t2\n");
    assert_contains(text, "NoNewPrivs:\t1\n");
    assert_contains(text, "CapPrm:\t0000000000000000\n");
    assert_carried(guest_fd, host_fd);

    close(channel[0]);
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    ck_assert_int_eq(status, 0);
}

static void attempt(int which, int socket_fd)
{
    struct sockaddr_un address = {AF_UNIX, "nobody"};

    if (which == 0)
        close(open("file", O_RDONLY | O_CLOEXEC));
    else if (which == 1)
        close(socket(AF_UNIX, SOCK_STREAM, 0));
    else if (which == 2)
        sendto(socket_fd, "", 0, 0, (struct sockaddr *)&address, sizeof(address));
    else if (which == 3)
        munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
    else
        send(socket_fd, "", 0, 0);
}

/* The last attempt is allowed. */
START_TEST(a_call_outside_the_filter_ends_it)
{
    AUTO_CLOSE int socket_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct jail_outcome outcome;
    int status;
    pid_t pid = fork();

    if (pid == 0) {
        if (jail_enter_alone(&relay_jail, &(struct jail_site){0}, &outcome, &err) < 0)
            _exit(EXIT_FAILURE);
        attempt(_i, socket_fd);
        _exit(EXIT_SUCCESS);
    }
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    ck_assert_int_eq(status & ~WCOREFLAG, _i < 4 ? SIGSYS : 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_relay_is_jailed_when_it_carries_its_first_byte);
    tcase_add_loop_test(tests, a_call_outside_the_filter_ends_it, 0, 5);
}
