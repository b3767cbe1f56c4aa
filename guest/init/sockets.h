/* Non-blocking stream sockets of every family that init uses. Failures set errno. */
#pragma once

#include "base/util.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
    struct sockaddr_vm vsock;
};

union socket_address socket_vsock_address(uint32_t cid, uint32_t port);

int socket_listen(const union socket_address *address);
int socket_accept(int listener);

/* The socket becomes writable when the attempt ends; then socket_connected() tells how. */
int socket_connect(const union socket_address *address);
bool socket_connected(int fd);
