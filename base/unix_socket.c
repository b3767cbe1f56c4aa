#include "base/unix_socket.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

int unix_address(struct sockaddr_un *address, const char *path, struct error *err)
{
    size_t length = strlen(path);

    if (length == 0)
        return error_config(err, "the socket's path is empty; name a file");
    if (length > UNIX_PATH_MAX_BYTES)
        return error_config(err,
                            "socket path %.300s has %zu bytes and the limit is %zu; "
                            "use a shorter or a relative path",
                            path, length, UNIX_PATH_MAX_BYTES);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, length);
    return 0;
}

static int remove_dead_socket(const struct sockaddr_un *address, struct error *err)
{
    const char *path = address->sun_path;
    struct stat info;

    if (lstat(path, &info) == 0 && !S_ISSOCK(info.st_mode))
        return error_config(err, "%s exists and is not a socket; remove it or use another path",
                            path);

    /* A datagram probe tells a bound stream socket (EPROTOTYPE) without connecting to it. */
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return error_host(err, "cannot create a socket: %m");
    if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
        errno == EPROTOTYPE)
        return error_config(err, "socket %s is in use; stop its owner or use another path", path);
    if (errno != ENOENT && (errno != ECONNREFUSED || unlink(path) < 0))
        return error_config(err, "cannot replace socket %s: %m; use another path", path);
    return 0;
}

int unix_listen_as(const char *path, bool names_senders, struct error *err)
{
    struct sockaddr_un address;

    if (unix_address(&address, path, err) < 0)
        return -1;

    /* bind() takes the file's mode from the socket, so it is never open to others. */
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || fchmod(fd, 0600) < 0 ||
        (names_senders && setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0))
        return error_host(err, "cannot create a socket: %m");

    int result = bind(fd, (struct sockaddr *)&address, sizeof(address));
    if (result < 0 && errno == EADDRINUSE) {
        if (remove_dead_socket(&address, err) < 0)
            return -1;
        result = bind(fd, (struct sockaddr *)&address, sizeof(address));
    }
    if (result < 0 || listen(fd, SOMAXCONN) < 0)
        return error_config(err, "cannot listen on %s: %m; use a directory that you can write to",
                            path);
    return take_fd(&fd);
}

int unix_listen(const char *path, struct error *err)
{
    return unix_listen_as(path, false, err);
}

int unix_connect(const char *path, struct error *err)
{
    struct sockaddr_un address;

    if (unix_address(&address, path, err) < 0)
        return -1;

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_host(err, "cannot create a socket: %m");
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) < 0)
        return error_config(err, "cannot connect to %s: %m; start what should listen there", path);
    return take_fd(&fd);
}
