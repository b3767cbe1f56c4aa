/*
 * An event loop over descriptors, timers and child processes, for a program of one thread. Each
 * turn calls one handler, so a handler may close or free whatever else is waited for.
 */
#pragma once

#include "base/error.h"

#include <sys/epoll.h>
#include <sys/types.h>

/* Each of these three is a member of its owner, which finds itself with CONTAINER_OF(). */
struct fd_watch {
    int fd; /* -1 while it is closed. */
    void (*ready)(struct fd_watch *watch);
};

struct timer {
    void (*expired)(struct timer *timer);
    uint64_t due_ns;
    struct timer *next;
};

struct child {
    pid_t pid; /* 0 while there is none. */
    void (*ended)(struct child *child, int wait_status);
    struct child *next;
};

struct reactor {
    int epoll_fd;
    int reserve_fd; /* Given up for a moment when descriptors run out. */
    struct timer *timers;
    struct child *children;
};

int reactor_open(struct reactor *reactor, struct error *err);
/* Waits for one event, until `deadline_ns` at most. Returns whether it handled one. */
bool reactor_turn(struct reactor *reactor, uint64_t deadline_ns);

/* Takes over `fd`, also when it fails, and takes -1 for a failure that has set errno. */
int reactor_watch(struct reactor *reactor, struct fd_watch *watch, int fd, uint32_t events);
int reactor_change(struct reactor *reactor, struct fd_watch *watch, uint32_t events);
/* Stops watching, and returns the descriptor, or -1 if there was none. */
int reactor_release(struct reactor *reactor, struct fd_watch *watch);
void reactor_close(struct reactor *reactor, struct fd_watch *watch);

/* Returns a non-blocking connection, or -1. One that no descriptor is left for is closed. */
int reactor_accept(struct reactor *reactor, int listener_fd);

/* NEVER_NS stops the timer. */
void reactor_set_timer(struct reactor *reactor, struct timer *timer, uint64_t due_ns);

void reactor_adopt(struct reactor *reactor, struct child *child, pid_t pid);
/* Its `ended` will not be called, though it is still reaped. */
void reactor_disown(struct reactor *reactor, struct child *child);
/* To be called after SIGCHLD. */
void reactor_reap(struct reactor *reactor);
