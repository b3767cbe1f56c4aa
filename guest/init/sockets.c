#include "guest/init/sockets.h"

#include <netinet/tcp.h>
#include <sys/time.h>

#define SOCKET_FLAGS   (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define LISTEN_BACKLOG 1024
/* The monitor always answers, but on a busy host not within Linux's two seconds. */
#define VSOCK_CONNECT_TIMEOUT_S 3600

union socket_address socket_vsock_address(uint32_t cid, uint32_t port)
{
    return (union socket_address){
        .vsock = {.svm_family = AF_VSOCK, .svm_cid = cid, .svm_port = port}};
}

static socklen_t address_size(const union socket_address *address)
{
    return address->any.sa_family == AF_UNIX ? sizeof(address->local) : sizeof(*address);
}

static int open_socket(const union socket_address *address)
{
    sa_family_t family = address->any.sa_family;
    int fd = socket(family, SOCK_STREAM | SOCKET_FLAGS, 0);
    int on = 1;

    if (fd >= 0 && (family == AF_INET || family == AF_INET6)) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    }
    if (fd >= 0 && family == AF_VSOCK)
        setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT,
                   &(struct timeval){VSOCK_CONNECT_TIMEOUT_S}, sizeof(struct timeval));
    return fd;
}

int socket_listen(const union socket_address *address)
{
    AUTO_CLOSE int fd = open_socket(address);

    if (fd < 0 || bind(fd, &address->any, address_size(address)) < 0 ||
        listen(fd, LISTEN_BACKLOG) < 0)
        return -1;
    return take_fd(&fd);
}

int socket_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCKET_FLAGS);
}

int socket_connect(const union socket_address *address)
{
    AUTO_CLOSE int fd = open_socket(address);

    if (fd < 0 || (connect(fd, &address->any, address_size(address)) < 0 && errno != EINPROGRESS))
        return -1;
    return take_fd(&fd);
}

bool socket_connected(int fd)
{
    int failure = 0;
    socklen_t size = sizeof(failure);

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size) < 0)
        return false;
    errno = failure;
    return failure == 0;
}
