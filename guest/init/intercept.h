/*
 * Has the guest's own kernel end each connection to the outside. A default route leads everything
 * to the loopback interface, from an address that only that route uses, and whose last 16 bits are
 * the port of a listener. A packet's destination port changes places with those bits on its way
 * there, and again on the way back, which leaves its checksum right. With TPROXY instead, each
 * connection would take the port that it goes to, and keep a server in the guest from listening
 * there.
 */
#pragma once

#include "base/error.h"
#include "guest/init/sockets.h"

/* 198.18.0.0/15 is set aside for benchmarks. The route's address is in its second half. */
#define INTERCEPT_FIRST_NAME 0xc612000aU

/* The sockets are non-blocking. */
struct interception {
    int stream_fds[2]; /* Listeners for IPv4 and, unless the kernel lacks it, IPv6. */
    int query_fd;      /* Gets what is sent to UDP port 53 over IPv4. */
};

int intercept_start(struct interception *interception, struct error *err);

/* Where a connection to one of those listeners was meant to go. */
union socket_address intercept_destination(int fd);
