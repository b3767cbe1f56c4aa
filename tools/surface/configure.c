#include "tools/surface/configure.h"

#include "base/io.h"
#include "base/unix_socket.h"
#include "host/common/api_client.h"
#include "host/common/deadline.h"
#include "host/common/public_error.h"
#include "vmm/config/schema.h"
#include "vmm/snapshot/body.h"
#include "vmm/snapshot/snapshot.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define COMMAND_LINE_BYTES (2 * MIB)
#define ANSWER_BYTES       (2 * ARENA_TEXT_BYTES_MAX)
#define ANSWER_TIMEOUT_MS  30000
#define OWN_PROC           "/proc/self/"
#define OWNER_FLAG         "--owner-fd"

/* The monitor wants the owner's descriptor open, and here it is not: stderr stands in. */
static int read_flags(struct config *config, char **argv, struct error *err)
{
    static char stand_in[] = OWNER_FLAG "=2";
    int count = 0;

    for (char **word = argv; *word; word++) {
        bool apart = strcmp(*word, OWNER_FLAG) == 0 && word[1];
        bool joined = strncmp(*word, OWNER_FLAG "=", strlen(OWNER_FLAG "=")) == 0;

        argv[count++] = apart || joined ? stand_in : *word;
        word += apart;
    }
    argv[count] = NULL;

    int result = config_from_arguments(config, count, argv, err);
    return result > 0 ? error_arguments(err, "that flag describes no guest; leave it out") : result;
}

/* Only the state file is read: snapshot_open() may rename it, and wants the memory too. */
static int read_snapshot(struct config *config, struct error *err)
{
    struct snapshot_file file;
    struct snapshot_outline outline = {0};

    if (snapshot_file_read(&file, config->restore.state_path, err) < 0)
        return -1;
    snapshot_outline_state(&outline, &file.body);

    int result = file.body.failure
                     ? error_config(err, "%s", file.body.failure)
                     : config_load_machine(config, outline.json, outline.json_bytes, err);
    free(file.body.data);
    return result < 0 ? error_prefix(err, "snapshot %s", config->restore.state_path) : 0;
}

static int finish(struct config *config, struct error *err)
{
    if (config->restore.state_path[0] && !config->restore.loaded && read_snapshot(config, err) < 0)
        return -1;
    return config_finish(config, err);
}

int configure_from_flags(struct config *config, char **argv, struct error *err)
{
    return read_flags(config, argv, err) < 0 ? -1 : finish(config, err);
}

/* The path is the monitor's word, so nothing is sent unless the monitor itself listens there. */
static int connect_to_api(const char *path, pid_t pid, struct error *err)
{
    struct sockaddr_un address;
    struct ucred peer;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (unix_address(&address, path, err) < 0)
        return -1;
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return error_host(err, "cannot connect to %s: %m", path);
    if (peer.pid != pid)
        return error_host(err, "another process listens on %s", path);
    return take_fd(&fd);
}

/* The API may have added to what the flags say. Its answer has a snapshot's devices too. */
static int ask_api(struct config *config, pid_t pid, struct error *err)
{
    static char answer[ANSWER_BYTES];
    uint64_t deadline_ns = deadline_after(ANSWER_TIMEOUT_MS);
    AUTO_FREE char *request = api_format_request("GET /vm/config", "");
    AUTO_CLOSE int fd = request ? connect_to_api(config->api_socket, pid, err) : error_memory(err);
    const char *body = NULL;
    int verdict = 0;

    if (fd < 0)
        return -1;
    ssize_t more = send(fd, request, strlen(request), MSG_NOSIGNAL);
    for (size_t length = 0; verdict == 0;) {
        if (more <= 0 || !readable_by(fd, deadline_ns) ||
            (more = read(fd, answer + length, sizeof(answer) - 1 - length)) <= 0)
            return error_host(err, "its API does not answer");
        length += (size_t)more;
        verdict = api_judge_answer(answer, length, &body, err);
    }
    if (verdict < 0)
        return -1;

    ARENA_SCOPE;
    int owner_fd = config->owner_fd;
    json_t *sections = arena_parse(body, strlen(body), err);
    /* It is there, and empty, for the default kernel and for a restored guest. */
    json_object_del(json_object_get(sections, "boot-source"), "kernel_image_path");
    memset(config, 0, sizeof(*config));
    config_init(config);
    config->owner_fd = owner_fd;
    if (!sections || fields_read(schema_sections, sections, config, FIELDS_PATCH, err) < 0)
        return -1;
    return config_finish(config, err);
}

static int read_process(struct config *config, pid_t pid, struct error *err)
{
    static char text[COMMAND_LINE_BYTES];
    char path[64], directory[PATH_MAX] = "";

    snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read_full(fd, text, sizeof(text) - 1);
    if (length < 0)
        return error_host(err, "cannot read %s: %m", path);
    /* By its name, since the link itself leads into the jail. */
    snprintf(path, sizeof(path), "/proc/%d/cwd", pid);
    if (readlink(path, directory, sizeof(directory) - 1) < 0 || chdir(directory) < 0)
        return error_host(err, "cannot enter its working directory: %m");

    AUTO_FREE char **argv = calloc((size_t)length + 1, sizeof(*argv));
    if (!argv)
        return error_memory(err);
    for (char *word = text, **next = argv; word < text + length; word += strlen(word) + 1)
        *next++ = word;
    if (read_flags(config, argv, err) < 0)
        return -1;
    if (config->api_socket)
        return ask_api(config, pid, err);
    /* A keeper gives a template by a descriptor, which is closed by now, and every device anew. */
    config->restore.loaded = config->restore.is_template &&
                             strncmp(config->restore.state_path, OWN_PROC, strlen(OWN_PROC)) == 0;
    return finish(config, err);
}

int configure_from_process(struct config *config, pid_t pid, struct error *err)
{
    if (read_process(config, pid, err) == 0)
        return 0;
    return error_prefix(err, "cannot learn how process %d is configured, so give its flags", pid);
}
