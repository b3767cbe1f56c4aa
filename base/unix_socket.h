/* Unix stream sockets by path. For set-up code. Descriptors are close-on-exec. */
#pragma once

#include "base/error.h"

#include <sys/un.h>

#define UNIX_PATH_MAX_BYTES (sizeof(((struct sockaddr_un *)0)->sun_path) - 1)

/* Fails, naming the limit, if the path is too long. */
int unix_address(struct sockaddr_un *address, const char *path, struct error *err);

/*
 * Returns a non-blocking listener that only its owner can reach. A dead socket at `path` is
 * replaced; a live one, or any other file, is left and reported. The caller unlinks `path`.
 */
int unix_listen(const char *path, struct error *err);
/* With `names_senders`, recvmsg() gives the credentials of whoever sent a connection's bytes. */
int unix_listen_as(const char *path, bool names_senders, struct error *err);

/* Returns a blocking socket. On failure errno is connect()'s. */
int unix_connect(const char *path, struct error *err);
