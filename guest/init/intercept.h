/*
 * Has the guest's own kernel end each connection to the outside. A default route leads everything
 * to the loopback interface, from an address that only that route uses, and TPROXY hands what comes
 * from there to a socket. So no port is taken but the sockets' own ephemeral ones.
 */
#pragma once

#include "base/error.h"

/* 198.18.0.0/15 is set aside for benchmarks. The names' addresses follow these first ones. */
#define INTERCEPT_NETWORK      0xc6120000U
#define INTERCEPT_NETWORK_SIZE 0x20000U
#define INTERCEPT_FIRST_NAME   (INTERCEPT_NETWORK + 10)

/* The sockets are non-blocking. getsockname() of a connection tells where it was meant to go. */
struct interception {
    int stream_fds[2]; /* Listeners for IPv4 and, unless the kernel lacks it, IPv6. */
    int query_fd;      /* Gets what is sent to UDP port 53 over IPv4. */
};

int intercept_start(struct interception *interception, struct error *err);
