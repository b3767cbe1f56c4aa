#include "client/keeper/keeper.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

/* How long a monitor that has closed a connection may take to say why. */
#define LAST_WORDS_TIMEOUT_MS 5000

void keeper_end(struct keeper *keeper, enum thimble_end_reason reason, const char *format, ...)
{
    va_list arguments;

    if (keeper->end.reason)
        return;
    keeper->end.reason = (int)reason;
    va_start(arguments, format);
    vsnprintf(keeper->end.message, sizeof(keeper->end.message), format, arguments);
    va_end(arguments);
}

static int fail_with(const struct thimble_end *end, struct error *err)
{
    int code = THIMBLE_ERROR_ENDED;

    if (end->reason == THIMBLE_END_TIMEOUT)
        code = THIMBLE_ERROR_TIMEOUT;
    return error_coded(err, code, "%s", end->message);
}

static int check_alive(struct keeper *keeper, struct error *err)
{
    if (deadline_passed(keeper->deadline_ns))
        keeper_end(keeper, THIMBLE_END_TIMEOUT, "the guest reached its time limit");
    if (keeper->end.reason && !keeper->finishing)
        return fail_with(&keeper->end, err);
    if (!keeper->monitor.end.reason)
        return 0;
    if (keeper->monitor.refused)
        return error_config(err, "%s", keeper->monitor.end.message);
    return fail_with(&keeper->monitor.end, err);
}

enum source {
    SOURCE_WANTED,
    SOURCE_OWNER,
    SOURCE_SIGNALS,
    SOURCE_PASST,
    SOURCE_CONSOLE,
    SOURCE_MESSAGES,
    SOURCE_EVENTS,
    SOURCE_RECORD,
    SOURCE_COUNT
};

static void attend(struct keeper *keeper, const struct pollfd *fds)
{
    if (fds[SOURCE_OWNER].revents || fds[SOURCE_SIGNALS].revents)
        keeper_end(keeper, THIMBLE_END_STOPPED, "the guest was stopped");
    if (fds[SOURCE_CONSOLE].revents)
        monitor_read_console(keeper);
    if (fds[SOURCE_MESSAGES].revents)
        tail_read(&keeper->monitor.messages);
    if (fds[SOURCE_EVENTS].revents)
        monitor_read_events(keeper);
    if (fds[SOURCE_RECORD].revents)
        record_take_room(&keeper->record);
    if (fds[SOURCE_PASST].revents)
        network_read_messages(keeper);
}

int keeper_await(struct keeper *keeper, int fd, short events, uint64_t deadline_ns,
                 struct error *err)
{
    struct monitor *monitor = &keeper->monitor;
    bool had_started = monitor->started;
    bool attentive = !keeper->finishing;

    do {
        struct pollfd fds[SOURCE_COUNT] = {
            [SOURCE_WANTED] = {fd, events},
            [SOURCE_OWNER] = {attentive ? keeper->owner_fd : -1, 0},
            [SOURCE_SIGNALS] = {attentive ? keeper->signal_fd : -1, POLLIN},
            [SOURCE_PASST] = {keeper->network.messages.fd, POLLIN},
            [SOURCE_CONSOLE] = {monitor->console.fd, POLLIN},
            [SOURCE_MESSAGES] = {monitor->messages.fd, POLLIN},
            [SOURCE_EVENTS] = {monitor->events_fd, POLLIN},
            [SOURCE_RECORD] = {keeper->record.awaits_room ? keeper->record.fd : -1, POLLOUT},
        };

        if (check_alive(keeper, err) < 0)
            return -1;
        if (poll_until(fds, SOURCE_COUNT,
                       attentive ? min_u64(deadline_ns, keeper->deadline_ns) : deadline_ns) < 0)
            return error_host(err, "cannot wait for the guest: %m");
        attend(keeper, fds);
        if (fds[SOURCE_WANTED].revents)
            return 1;
    } while (monitor->started == had_started && !deadline_passed(deadline_ns));
    return check_alive(keeper, err);
}

ssize_t keeper_receive(struct keeper *keeper, int fd, void *buffer, size_t size,
                       uint64_t deadline_ns, const char *peer, struct error *err)
{
    for (;;) {
        ssize_t length = recv(fd, buffer, size, MSG_DONTWAIT);

        if (length > 0)
            return length;
        if (length == 0 || errno != EAGAIN)
            break;
        if (deadline_passed(deadline_ns))
            return error_guest(err, "%s does not answer", peer);
        if (keeper_await(keeper, fd, POLLIN, deadline_ns, err) < 0)
            return -1;
    }

    deadline_ns = min_u64(deadline_ns, deadline_after(LAST_WORDS_TIMEOUT_MS));
    while (!deadline_passed(deadline_ns)) {
        if (keeper_await(keeper, -1, 0, deadline_ns, err) < 0)
            return -1;
    }
    return error_guest(err, "%s closed the connection", peer);
}

int keeper_accept(struct keeper *keeper, int listener_fd)
{
    int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* Left in the queue, it would keep the main loop spinning. */
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        close_fd(&keeper->reserve_fd);
        fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC);
        close_fd(&fd);
        keeper->reserve_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    }
    return fd;
}

int keeper_watch(struct keeper *keeper, int operation, struct watch *watch, uint32_t events)
{
    return epoll_ctl(keeper->epoll_fd, operation, watch->fd,
                     &(struct epoll_event){.events = events, .data.ptr = watch});
}

void keeper_warn(struct keeper *keeper, const char *format, ...)
{
    char text[THIMBLE_MESSAGE_BYTES];
    va_list arguments;

    if (!keeper->start_answer.data)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    wire_add_text(&keeper->start_answer, "warning", text);
}
