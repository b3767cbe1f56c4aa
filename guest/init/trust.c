#include "guest/init/trust.h"

#include "base/directory.h"
#include "base/io.h"
#include "guest/init/sockets.h"
#include "protocol/chunks.h"
#include "protocol/egress_protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* update-ca-certificates takes it from there, and so keeps it in the bundle. */
#define OWN_FOLDER "/usr/local/share/ca-certificates"
#define OWN_PATH   OWN_FOLDER "/thimble.crt"
/* In the bundle, ours are all that follows this. */
#define MARK "# Added by Thimble\n"

#define BUNDLE(path)                                                                               \
    {                                                                                              \
        path,                                                                                      \
        {                                                                                          \
            "SSL_CERT_FILE=" path, "REQUESTS_CA_BUNDLE=" path, "GIT_SSL_CAINFO=" path,             \
                "NODE_EXTRA_CA_CERTS=" OWN_PATH                                                    \
        }                                                                                          \
    }

/* The last is made if the guest has none. */
static const struct {
    const char *path;
    const char *variables[TRUST_VARIABLES_MAX];
} bundles[] = {
    BUNDLE("/etc/pki/tls/certs/ca-bundle.crt"),
    BUNDLE("/etc/ssl/ca-bundle.pem"),
    BUNDLE("/etc/ssl/certs/ca-certificates.crt"),
};

static const char *const *variables;

const char *trust_variable(size_t index)
{
    return variables && index < TRUST_VARIABLES_MAX ? variables[index] : NULL;
}

/* Leaves the descriptor at the place for ours. */
static int open_bundle(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;

    AUTO_FREE char *text = calloc(1, (size_t)status.st_size + 1);
    if (!text || read_full(fd, text, (size_t)status.st_size) < 0)
        return -1;

    const char *mark = strstr(text, "\n" MARK);
    off_t end = mark ? mark - text : status.st_size;
    if (ftruncate(fd, end) < 0 || lseek(fd, end, SEEK_SET) < 0 ||
        write_full(fd, "\n" MARK, strlen("\n" MARK)) < 0)
        return -1;
    return take_fd(&fd);
}

static int fetch(int own_fd, int bundle_fd)
{
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, EGRESS_PORT);
    struct egress_request request = {EGRESS_CERTIFICATES};
    AUTO_CLOSE int fd = socket_connect(&host);
    struct chunks chunks = {fd};
    char text[BUFSIZ];
    ssize_t length;

    if (fd < 0 || poll(&(struct pollfd){fd, POLLOUT}, 1, -1) < 0 || !socket_connected(fd) ||
        fcntl(fd, F_SETFL, 0) < 0 || write_full(fd, &request, sizeof(request)) < 0)
        return -1;
    while ((length = chunks_read(&chunks, text, sizeof(text))) > 0) {
        if (write_full(own_fd, text, (size_t)length) < 0 ||
            write_full(bundle_fd, text, (size_t)length) < 0)
            return -1;
    }
    return (int)length;
}

int trust_install(struct error *err)
{
    size_t choice = 0;

    while (choice + 1 < ARRAY_SIZE(bundles) && access(bundles[choice].path, F_OK) < 0)
        choice++;
    make_directories("/etc/ssl/certs", 0755, OWNER_UNCHANGED);
    make_directories(OWN_FOLDER, 0755, OWNER_UNCHANGED);

    AUTO_CLOSE int own_fd = open(OWN_PATH, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    AUTO_CLOSE int bundle_fd = own_fd < 0 ? -1 : open_bundle(bundles[choice].path);
    if (bundle_fd < 0 || fetch(own_fd, bundle_fd) < 0)
        return error_host(err, "cannot add the relay's certificate to %s in the guest: %m",
                          own_fd < 0 ? OWN_PATH : bundles[choice].path);
    variables = bundles[choice].variables;
    return 0;
}
