#include "tools/bench/command/errand.h"

#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/own_paths.h"
#include "host/common/spawn.h"
#include "tools/bench/interruption.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define QUOTED_BYTES 600

void errand_init(struct errand *errand, const struct bench_case *subject, const char *words)
{
    *errand = (struct errand){subject, .process_fd = -1, .output_fd = -1};
    command_add(&errand->command, "%s", subject->monitor->path);
    command_add_words(&errand->command, words);
}

int errand_start(struct errand *errand, struct error *err)
{
    const char *directory = errand->subject->directory;
    char state[PATH_MAX];

    if (errand->command.overflowed)
        return error_config(err, "the command's arguments are too long");
    if (path_format(state, err, "%s/" ERRAND_STATE, directory) < 0)
        return -1;
    /* Unlike a pipe, this needs no reader, which would take time from the command. */
    errand->output_fd = memfd_create("output", MFD_CLOEXEC);
    if (errand->output_fd < 0 || setenv("THIMBLE_STATE_DIR", state, 1) < 0 ||
        unsetenv("THIMBLE_TEMPLATE_DIR") < 0)
        return error_host(err, "cannot prepare to run thimble: %m");

    const int fds[] = {-1, errand->keeps_stdout ? errand->output_fd : -1, errand->output_fd};
    const struct spawn spawn = {errand->command.argv, fds, ARRAY_SIZE(fds), directory,
                                .new_session = errand->must_finish};
    errand->start_ns = monotonic_ns();
    errand->pid = spawn_program(&spawn, err);
    if (errand->pid < 0)
        return -1;
    errand->process_fd = (int)syscall(SYS_pidfd_open, errand->pid, 0);
    return errand->process_fd < 0 ? error_host(err, "cannot watch thimble: %m") : 0;
}

static void take_output(struct errand *errand)
{
    struct stat info;
    uint64_t size = fstat(errand->output_fd, &info) < 0 ? 0 : (uint64_t)info.st_size;
    size_t wanted = min_u64(size, sizeof(errand->output) - 1);
    ssize_t length = pread_full(errand->output_fd, errand->output, wanted, size - wanted);

    while (length > 0 && errand->output[length - 1] == '\n')
        length--;
    errand->output[length > 0 ? length : 0] = '\0';
}

int errand_finish(struct errand *errand, struct error *err)
{
    struct pollfd fds[] = {{errand->must_finish ? -1 : interruption_fd(), POLLIN},
                           {errand->process_fd, POLLIN}};
    const char *verb = errand->command.argv[1];
    int status;

    if (poll_until(fds, ARRAY_SIZE(fds), deadline_after(errand->subject->plan->timeout_ms)) <= 0)
        return error_host(err, "--timeout passed before `thimble %s` ended", verb);
    errand->end_ns = monotonic_ns();
    if (fds[0].revents)
        return error_host(err, "interrupted");
    if (waitpid(errand->pid, &status, 0) < 0)
        return error_host(err, "cannot wait for thimble: %m");
    errand->pid = 0;
    take_output(errand);
    if (status == 0)
        return 0;

    size_t length = strlen(errand->output);
    return error_host(err, "`thimble %s` ended with status %d%s%s", verb,
                      WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                      length ? "; its last output: " : "",
                      errand->output + length - min_u64(length, QUOTED_BYTES));
}

int errand_run(struct errand *errand, struct error *err)
{
    return errand_start(errand, err) < 0 ? -1 : errand_finish(errand, err);
}

void errand_free(struct errand *errand)
{
    if (errand->pid > 0) {
        kill(errand->pid, SIGKILL);
        waitpid(errand->pid, NULL, 0);
    }
    errand->pid = 0;
    close_fd(&errand->process_fd);
    close_fd(&errand->output_fd);
}
