/* The system calls of reactor.h's waiting, for the rules of a jailed program that uses it. */
#pragma once

#include "jail/helper_jail.h"

#include <sys/syscall.h>

#ifdef SYS_epoll_wait
#define REACTOR_WAIT_CALL "epoll_wait"
#else
#define REACTOR_WAIT_CALL "epoll_pwait"
#endif

#define REACTOR_JAIL_CALLS                                                                         \
    JAIL_CALL(REACTOR_WAIT_CALL, "wait for work"), JAIL_CALL("epoll_ctl", "choose what to wait "   \
                                                                          "for")
