/* musl-client NAME: prints that web server's answer. It is static, and has musl's resolver. */
#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct addrinfo *found;
    char bytes[BUFSIZ];
    ssize_t length;

    if (argc != 2)
        errx(2, "usage: musl-client NAME");

    int failure =
        getaddrinfo(argv[1], "80", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        errx(1, "%s: %s", argv[1], gai_strerror(failure));

    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) < 0 ||
        dprintf(fd, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", argv[1]) < 0)
        err(1, "%s", argv[1]);
    while ((length = read(fd, bytes, sizeof(bytes))) > 0)
        (void)fwrite(bytes, 1, (size_t)length, stdout);
    if (length < 0)
        err(1, "read");
    return 0;
}
