#include "host/runtime/hooks.h"

#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/spawn.h"
#include "host/runtime/oci_config.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define OUTPUT_BYTES 512

/* The array's strings, or else `fallback`; and NULL. */
static char **list_texts(const json_t *array, const char *fallback)
{
    const char **texts = calloc(json_array_size(array) + 2, sizeof(*texts));

    if (texts)
        texts[0] = fallback;
    for (size_t i = 0; texts && i < json_array_size(array); i++)
        texts[i] = json_string_value(json_array_get(array, i));
    return (char **)texts;
}

static int run_hook(const json_t *hook, const json_t *state, struct error *err)
{
    const char *path = oci_text(hook, "path") ?: "";
    json_int_t timeout_s = oci_number(hook, "timeout");
    AUTO_CLOSE int input_fd = memfd_create("state", MFD_CLOEXEC);
    AUTO_CLOSE int output_fd = memfd_create("output", MFD_CLOEXEC);
    char output[OUTPUT_BYTES] = "";
    int status = -1;

    if (output_fd < 0 || json_dumpfd(state, input_fd, JSON_COMPACT) < 0 ||
        lseek(input_fd, 0, SEEK_SET) < 0)
        return error_host(err, "cannot prepare %s: %m", path);

    pid_t pid = fork_tied(SIGKILL);
    if (pid == 0) {
        dup2(input_fd, STDIN_FILENO);
        dup2(output_fd, STDOUT_FILENO);
        dup2(output_fd, STDERR_FILENO);
        execve(path, list_texts(oci_at(hook, "args"), path), list_texts(oci_at(hook, "env"), NULL));
        dprintf(STDERR_FILENO, "%m");
        _exit(EXIT_FAILURE);
    }
    if (pid < 0)
        return spawn_failure(path, err);

    AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    bool is_late =
        timeout_s > 0 &&
        !readable_by(pid_fd, deadline_after(min_u64((uint64_t)timeout_s, INT32_MAX) * 1000));
    if (is_late)
        kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    pread_full(output_fd, output, sizeof(output) - 1, 0);
    if (status != 0)
        return error_host(err, "%s %s: %s", path, is_late ? "ran out of time" : "failed", output);
    return 0;
}

int hooks_run(const struct container *container, const char *kind, struct error *err)
{
    const json_t *hooks = oci_at(json_object_get(container->state, "hooks"), kind);
    json_auto_t *state = json_array_size(hooks) ? container_describe(container) : NULL;

    for (size_t i = 0; i < json_array_size(hooks); i++) {
        if (run_hook(json_array_get(hooks, i), state, err) < 0)
            return error_prefix(err, "the %s hook", kind);
    }
    return 0;
}
