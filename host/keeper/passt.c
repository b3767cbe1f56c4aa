#include "host/keeper/passt.h"

#include "base/unix_socket.h"
#include "host/common/spawn.h"
#include "host/keeper/guest_files.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#define PASST_FD 3

static void take_end(struct child *child, int wait_status)
{
    struct passt *passt = CONTAINER_OF(child, struct passt, child);
    char last[256];

    (void)wait_status;
    if (passt->killed)
        return;
    tail_drain(&passt->messages);
    /* Without a system logger, passt complains of that after each line. */
    tail_find_line(&passt->messages, NULL, "to syslog", last, sizeof(last));
    snprintf(passt->reason, sizeof(passt->reason),
             "passt, which carries the guest's link, has ended%s%s", last[0] ? ": " : "", last);
    passt->failed(passt);
}

void passt_init(struct passt *passt, struct reactor *reactor, void (*failed)(struct passt *passt))
{
    passt->reactor = reactor;
    passt->failed = failed;
    passt->child.ended = take_end;
    passt->listener_fd = passt->idle_fd = -1;
    tail_init(&passt->messages, reactor, NULL);
}

int passt_listen(struct passt *passt, struct error *err)
{
    passt->listener_fd = unix_listen(MONITOR_DIRECTORY "/" MONITOR_PASST_SOCKET, err);
    return passt->listener_fd < 0 ? -1 : 0;
}

static int spawn_passt(struct passt *passt, const struct link_plan *link, int link_fd,
                       struct error *err)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};

    link_add_passt_arguments(link, &arguments);
    arguments_add(&arguments, "--fd=%d", PASST_FD);
    if (arguments.failed)
        return error_memory(err);

    AUTO_CLOSE int messages_fd = tail_open(&passt->messages, err);
    if (messages_fd < 0)
        return -1;
    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *const *)arguments.items,
                                              .fds = (int[]){-1, -1, messages_fd, link_fd},
                                              .fd_count = PASST_FD + 1,
                                              .directory = "/",
                                              .faces_guest = true},
                              err);
    if (pid < 0)
        return errno == ENOENT ? error_host(err, "--net user needs passt; install its package")
                               : -1;
    passt->killed = false;
    reactor_adopt(passt->reactor, &passt->child, pid);
    return 0;
}

int passt_connect(struct passt *passt, const struct link_plan *link, bool carry, struct error *err)
{
    AUTO_CLOSE int link_fd = accept4(passt->listener_fd, NULL, NULL, SOCK_CLOEXEC);

    close_fd(&passt->listener_fd);
    if (link_fd < 0)
        return error_host(err, "the monitor did not connect its link: %m");
    if (carry)
        return spawn_passt(passt, link, link_fd, err);
    passt->idle_fd = take_fd(&link_fd);
    return 0;
}

bool passt_remove(struct passt *passt)
{
    passt->killed = true;
    if (passt->child.pid)
        kill(passt->child.pid, SIGKILL);
    close_fd(&passt->listener_fd);
    close_fd(&passt->idle_fd);
    tail_close(&passt->messages);
    return !passt->child.pid;
}
