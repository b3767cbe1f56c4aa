#include "client/image/tool/program.h"

#include "base/io.h"
#include "client/common/spawn.h"
#include "client/image/search.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define QUOTED_BYTES 400

int program_start(struct program *program, const char *arguments[], const char *package,
                  int output_fd, struct error *err)
{
    char path[PATH_MAX];
    int ends[2];

    *program = (struct program){.name = arguments[0]};
    if (!search_program(program->name, path))
        return error_host(err, "%s is missing: install %s", program->name, package);
    AUTO_CLOSE int messages = memfd_create("messages", MFD_CLOEXEC);
    if (messages < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_host(err, "cannot prepare to run %s: %m", path);
    AUTO_CLOSE int read_end = ends[0];
    AUTO_CLOSE int write_end = ends[1];
    const int fds[] = {read_end, messages, messages, output_fd};

    /* With this, sqfstar would change every file's time. */
    unsetenv("SOURCE_DATE_EPOCH");
    arguments[0] = path;
    program->pid = spawn_program(&(struct spawn){arguments, fds, ARRAY_SIZE(fds)}, err);
    arguments[0] = program->name;
    if (program->pid < 0)
        return -1;
    program->input = take_fd(&write_end);
    program->messages = take_fd(&messages);
    return 0;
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
