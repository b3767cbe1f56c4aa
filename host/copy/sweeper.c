#include "host/copy/sweeper.h"

#include "base/util.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* One message: a draft's name, and its directory. */
struct notice {
    struct msghdr header;
    struct iovec content;
    char name[NAME_MAX + 1];
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

static void notice_prepare(struct notice *notice)
{
    notice->content = (struct iovec){notice->name, sizeof(notice->name)};
    notice->header = (struct msghdr){.msg_iov = &notice->content,
                                     .msg_iovlen = 1,
                                     .msg_control = notice->rights,
                                     .msg_controllen = sizeof(notice->rights)};
}

/* The parent may have had other threads, so this makes nothing but system calls. */
static _Noreturn void sweep(int fd)
{
    struct notice notice = {0};
    int directory_fd = -1;

    if (dup2(fd, 0) < 0 || close_range(1, UINT_MAX, 0) < 0)
        _exit(EXIT_FAILURE);
    notice_prepare(&notice);
    while (recvmsg(0, &notice.header, 0) > 0) {
        close_fd(&directory_fd);
        memcpy(&directory_fd, notice.rights + CMSG_LEN(0), sizeof(directory_fd));
    }
    unlinkat(directory_fd, notice.name, 0);
    _exit(EXIT_SUCCESS);
}

static pid_t start(int *fd)
{
    sigset_t all, before;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* Unlike fork(), this runs none of the caller's handlers, and its wait() never sees the child.
     */
    pid_t pid = (pid_t)syscall(SYS_clone, 0L, NULL, NULL, NULL, NULL);
    if (pid == 0)
        sweep(ends[1]);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    *fd = ends[0];
    /* Out of reach of a signal to the whole job. */
    if (pid > 0)
        setpgid(pid, pid);
    return pid;
}

/* A copy is worth more than its tidiness after a kill, so it goes on if any of this fails. */
void sweeper_watch(void *context, int directory_fd, const char *name)
{
    struct sweeper *sweeper = context;
    struct notice notice = {0};
    struct cmsghdr rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

    if (sweeper->pid == 0)
        sweeper->pid = start(&sweeper->fd);
    notice_prepare(&notice);
    memcpy(notice.name, name, strnlen(name, NAME_MAX));
    memcpy(notice.rights, &rights, sizeof(rights));
    memcpy(notice.rights + CMSG_LEN(0), &directory_fd, sizeof(directory_fd));
    (void)TEMP_FAILURE_RETRY(sendmsg(sweeper->fd, &notice.header, MSG_NOSIGNAL));
}

void sweeper_stop(struct sweeper *sweeper)
{
    if (sweeper->pid > 0) {
        /* A child that another thread has forked may hold the socket too. */
        shutdown(sweeper->fd, SHUT_WR);
        (void)TEMP_FAILURE_RETRY(waitpid(sweeper->pid, NULL, __WALL));
    }
    close_fd(&sweeper->fd);
}
