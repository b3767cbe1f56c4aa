#include "client/image/tool/program.h"

#include "base/io.h"
#include "client/image/search.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define QUOTED_BYTES 400

static int spawn(struct program *program, const char *path, const char *const arguments[],
                 int input_fd, int output_fd)
{
    /* Nothing of the user's, such as SOURCE_DATE_EPOCH, may change what is made. */
    char *const environment[] = {NULL};
    posix_spawn_file_actions_t actions;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, program->messages, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, program->messages, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, output_fd);
    int failure =
        posix_spawn(&program->pid, path, &actions, NULL, (char *const *)arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure != 0 ? -1 : 0;
}

int program_start(struct program *program, const char *const arguments[], const char *package,
                  int output_fd, struct error *err)
{
    char path[PATH_MAX];
    int ends[2] = {-1, -1};

    *program = (struct program){.name = arguments[0]};
    if (!search_program(program->name, path))
        return error_host(err, "%s is missing: install %s", program->name, package);
    program->messages = memfd_create("messages", MFD_CLOEXEC);
    bool has_started = program->messages >= 0 && pipe2(ends, O_CLOEXEC) == 0 &&
                       spawn(program, path, arguments, ends[0], output_fd) == 0;
    program->input = ends[1];
    close_fd(&ends[0]);
    if (has_started)
        return 0;
    close_fd(&program->input);
    close_fd(&program->messages);
    return error_host(err, "cannot run %s: %m", path);
}

int program_finish(struct program *program, struct error *err)
{
    AUTO_CLOSE int messages = take_fd(&program->messages);
    char text[QUOTED_BYTES + 1] = "";
    int status;

    close_fd(&program->input);
    if (waitpid(program->pid, &status, 0) < 0)
        return error_host(err, "cannot wait for %s: %m", program->name);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
        return 0;
    if (WIFSIGNALED(status))
        return error_host(err, "%s ended with signal %d", program->name, WTERMSIG(status));

    uint64_t size_bytes = (uint64_t)lseek(messages, 0, SEEK_END);
    pread_full(messages, text, QUOTED_BYTES, size_bytes - min_u64(size_bytes, QUOTED_BYTES));
    for (char *newline = text; (newline = strchr(newline, '\n'));)
        *newline = newline[1] ? ' ' : '\0';
    return error_host(err, "%s failed: %s", program->name, text);
}
