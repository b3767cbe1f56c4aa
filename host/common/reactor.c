#include "host/common/reactor.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/wait.h>

static int open_reserve(void)
{
    return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
}

int reactor_open(struct reactor *reactor, struct error *err)
{
    *reactor = (struct reactor){epoll_create1(EPOLL_CLOEXEC), open_reserve()};
    return reactor->epoll_fd < 0 ? error_host(err, "cannot make an event loop: %m") : 0;
}

static struct timer *earliest_timer(const struct reactor *reactor)
{
    struct timer *earliest = reactor->timers;

    for (struct timer *timer = earliest; timer; timer = timer->next) {
        if (timer->due_ns < earliest->due_ns)
            earliest = timer;
    }
    return earliest;
}

static int milliseconds_between(uint64_t now_ns, uint64_t then_ns)
{
    if (then_ns == NEVER_NS)
        return -1;
    return then_ns <= now_ns ? 0 : (int)min_u64((then_ns - now_ns - 1) / NS_PER_MS + 1, INT_MAX);
}

bool reactor_turn(struct reactor *reactor, uint64_t deadline_ns)
{
    struct epoll_event event;

    for (;;) {
        struct timer *timer = earliest_timer(reactor);
        uint64_t now_ns = monotonic_ns();

        /* Timers come first, so that a flood on a descriptor cannot put off a deadline. */
        if (timer && timer->due_ns <= now_ns) {
            reactor_set_timer(reactor, timer, NEVER_NS);
            timer->expired(timer);
            return true;
        }

        uint64_t until_ns = min_u64(timer ? timer->due_ns : NEVER_NS, deadline_ns);
        if (epoll_wait(reactor->epoll_fd, &event, 1, milliseconds_between(now_ns, until_ns)) == 1) {
            struct fd_watch *watch = event.data.ptr;

            watch->ready(watch);
            return true;
        }
        if (deadline_ns != NEVER_NS && monotonic_ns() >= deadline_ns)
            return false;
    }
}

static int control(struct reactor *reactor, int operation, struct fd_watch *watch, uint32_t events)
{
    return epoll_ctl(reactor->epoll_fd, operation, watch->fd,
                     &(struct epoll_event){.events = events, .data.ptr = watch});
}

int reactor_watch(struct reactor *reactor, struct fd_watch *watch, int fd, uint32_t events)
{
    watch->fd = fd;
    if (fd >= 0 && control(reactor, EPOLL_CTL_ADD, watch, events) == 0)
        return 0;
    close_fd(&watch->fd);
    return -1;
}

int reactor_change(struct reactor *reactor, struct fd_watch *watch, uint32_t events)
{
    return control(reactor, EPOLL_CTL_MOD, watch, events);
}

int reactor_release(struct reactor *reactor, struct fd_watch *watch)
{
    if (watch->fd >= 0)
        control(reactor, EPOLL_CTL_DEL, watch, 0);
    return take_fd(&watch->fd);
}

/* Closing alone would not end the watch while another process holds a copy. */
void reactor_close(struct reactor *reactor, struct fd_watch *watch)
{
    int fd = reactor_release(reactor, watch);

    close_fd(&fd);
}

int reactor_accept(struct reactor *reactor, int listener_fd)
{
    int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* Left in the queue, it would keep the loop spinning. */
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        close_fd(&reactor->reserve_fd);
        fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC);
        close_fd(&fd);
        reactor->reserve_fd = open_reserve();
    }
    return fd;
}

void reactor_set_timer(struct reactor *reactor, struct timer *timer, uint64_t due_ns)
{
    struct timer **link = &reactor->timers;

    while (*link && *link != timer)
        link = &(*link)->next;
    if (*link)
        *link = timer->next;
    timer->due_ns = due_ns;
    if (due_ns == NEVER_NS)
        return;
    timer->next = reactor->timers;
    reactor->timers = timer;
}

void reactor_adopt(struct reactor *reactor, struct child *child, pid_t pid)
{
    child->pid = pid;
    child->next = reactor->children;
    reactor->children = child;
}

void reactor_disown(struct reactor *reactor, struct child *child)
{
    struct child **link = &reactor->children;

    while (*link && *link != child)
        link = &(*link)->next;
    if (*link)
        *link = child->next;
    child->pid = 0;
}

void reactor_reap(struct reactor *reactor)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct child *child = reactor->children;

        while (child && child->pid != pid)
            child = child->next;
        if (child) {
            reactor_disown(reactor, child);
            child->ended(child, status);
        }
    }
}
