#include "tests/system/guest/probe.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define RETRY_US   20000
#define PATIENCE_S 180

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
    struct sockaddr_vm vsock;
};

struct endpoint_kind {
    const char *prefix;
    int (*open)(const struct endpoint *endpoint);
    /* For sockets. Returns the address's length. */
    socklen_t (*resolve)(const char *text, union address *address);
};

uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end)
        errx(2, "'%s' is not a number", text);
    return number;
}

/* Splits HEAD:PORT at its last colon. */
static unsigned split_port(const char *text, char *head, size_t size)
{
    const char *colon = strrchr(text, ':');
    if (!colon)
        errx(2, "'%s' has no port", text);
    snprintf(head, size, "%.*s", (int)(colon - text), text);
    return (unsigned)parse_number(colon + 1);
}

static socklen_t resolve_tcp(const char *text, union address *address)
{
    char host[INET6_ADDRSTRLEN];
    uint16_t port = htons((uint16_t)split_port(text, host, sizeof host));
    address->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    if (inet_pton(AF_INET, host, &address->ipv4.sin_addr) == 1)
        return sizeof address->ipv4;
    address->ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
    if (inet_pton(AF_INET6, host, &address->ipv6.sin6_addr) != 1)
        errx(2, "'%s' is not an IP address", host);
    return sizeof address->ipv6;
}

static socklen_t resolve_vsock(const char *text, union address *address, unsigned cid)
{
    address->vsock = (struct sockaddr_vm){
        .svm_family = AF_VSOCK, .svm_cid = cid, .svm_port = (unsigned)parse_number(text)};
    return sizeof address->vsock;
}

static socklen_t resolve_vsock_host(const char *text, union address *address)
{
    return resolve_vsock(text, address, VMADDR_CID_HOST);
}

static socklen_t resolve_vsock_any(const char *text, union address *address)
{
    return resolve_vsock(text, address, VMADDR_CID_ANY);
}

static socklen_t resolve_unix(const char *text, union address *address)
{
    address->local.sun_family = AF_UNIX;
    snprintf(address->local.sun_path, sizeof address->local.sun_path, "%s", text);
    return sizeof address->local;
}

static int open_stdio(const struct endpoint *endpoint)
{
    return endpoint->writing ? STDOUT_FILENO : STDIN_FILENO;
}

static int open_file(const struct endpoint *endpoint)
{
    return open(endpoint->address, endpoint->writing ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
}

static int open_direct(const struct endpoint *endpoint)
{
    return open(endpoint->address, (endpoint->writing ? O_WRONLY : O_RDONLY) | O_DIRECT);
}

static int open_accepted(const struct endpoint *endpoint)
{
    return accept(endpoint->listener, NULL, NULL);
}

static int open_connected(const struct endpoint *endpoint)
{
    union address address;
    socklen_t length = endpoint->kind->resolve(endpoint->address, &address);
    for (;; usleep(RETRY_US)) {
        int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
        /* After a timeout, the other side may have accepted the connection all the same. */
        if (address.any.sa_family == AF_VSOCK)
            setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &(struct timeval){PATIENCE_S},
                       sizeof(struct timeval));
        if (fd < 0 || connect(fd, &address.any, length) == 0)
            return fd;
        if (errno != ECONNREFUSED && errno != ECONNRESET && errno != ETIMEDOUT && errno != ENOENT)
            return -1;
        close(fd);
    }
}

/* SOCKET:PORT, through the monitor's handshake. It closes the socket if nobody listens there. */
static int open_guest_port(const struct endpoint *endpoint)
{
    char path[sizeof(struct sockaddr_un)];
    unsigned port = split_port(endpoint->address, path, sizeof path);
    struct endpoint monitor = {.kind = endpoint->kind, .address = path};
    for (;; usleep(RETRY_US)) {
        int fd = open_connected(&monitor);
        if (fd < 0)
            return -1;
        dprintf(fd, "CONNECT %u\n", port);
        for (char byte; read(fd, &byte, 1) == 1;)
            if (byte == '\n')
                return fd;
        close(fd);
    }
}

static const struct endpoint_kind kinds[] = {
    {"-", open_stdio, NULL},
    {"file:", open_file, NULL},
    {"direct:", open_direct, NULL},
    {"tcp:", open_connected, resolve_tcp},
    {"tcp-listen:", open_accepted, resolve_tcp},
    {"vsock:", open_connected, resolve_vsock_host},
    {"vsock-listen:", open_accepted, resolve_vsock_any},
    {"unix:", open_connected, resolve_unix},
    {"unix-listen:", open_accepted, resolve_unix},
    {"guest:", open_guest_port, resolve_unix},
};

static int start_listening(const struct endpoint *endpoint)
{
    union address address;
    socklen_t length = endpoint->kind->resolve(endpoint->address, &address);
    int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    if (fd < 0)
        err(1, "socket");
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address.any.sa_family == AF_UNIX)
        unlink(address.local.sun_path);
    if (bind(fd, &address.any, length) < 0 || listen(fd, SOMAXCONN) < 0)
        err(1, "listen on %s", endpoint->address);
    fprintf(stderr, "probe: listening\n");
    return fd;
}

struct endpoint endpoint_parse(const char *text, bool writing)
{
    for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
        size_t length = strlen(kinds[i].prefix);
        if (strncmp(text, kinds[i].prefix, length) != 0)
            continue;
        struct endpoint endpoint = {&kinds[i], text + length, -1, writing};
        if (kinds[i].open == open_accepted)
            endpoint.listener = start_listening(&endpoint);
        return endpoint;
    }
    errx(2, "'%s' is no kind of endpoint", text);
}

int endpoint_open(const struct endpoint *endpoint)
{
    int fd = endpoint->kind->open(endpoint);
    if (fd < 0)
        err(1, "open %s%s", endpoint->kind->prefix, endpoint->address);
    return fd;
}
