#include "tools/bench/launch.h"

#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/common/spawn.h"
#include "tools/bench/monitors/monitor_driver.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define OUTPUT_BYTES (4 * MIB)
#define QUOTED_BYTES 600

static int fail(const struct launch *launch, const char *what, const char *awaited,
                struct error *err)
{
    size_t length = launch->output_length;

    if (length == 0)
        return error_host(err, "%s %s, and printed nothing", what, awaited);
    return error_host(err, "%s %s; its last output: %s", what, awaited,
                      launch->output + length - min_u64(length, QUOTED_BYTES));
}

/* Closes output_fd at its end. */
static int take_output(struct launch *launch, struct error *err)
{
    char *end = launch->output + launch->output_length;
    size_t room = OUTPUT_BYTES - 1 - launch->output_length;

    if (room == 0)
        return fail(launch, "the monitor printed more than", "4 MiB", err);

    ssize_t length = read(launch->output_fd, end, room);
    if (length <= 0) {
        close_fd(&launch->output_fd);
        return 0;
    }
    end[length] = '\0';
    for (char *zero = end; (zero = strchr(zero, '\0')) < end + length;)
        *zero = ' ';
    launch->output_length += (size_t)length;
    return 0;
}

/* Waits for output or for `fd`, and returns 1 for the latter. */
static int wait_once(struct launch *launch, int fd, const char *awaited, struct error *err)
{
    struct pollfd fds[] = {{interruption_fd(), POLLIN}, {launch->output_fd, POLLIN}, {fd, POLLIN}};

    if (launch->output_fd < 0 && fd != launch->process_fd)
        return fail(launch, "the monitor ended before", awaited, err);
    if (poll_until(fds, ARRAY_SIZE(fds), launch->deadline_ns) <= 0)
        return fail(launch, "--timeout passed before", awaited, err);
    if (fds[0].revents)
        return error_host(err, "interrupted");
    return fds[1].revents ? take_output(launch, err) : 1;
}

int launch_wait(struct launch *launch, int fd, const char *awaited, struct error *err)
{
    int result;

    while ((result = wait_once(launch, fd, awaited, err)) == 0)
        continue;
    return result < 0 ? -1 : 0;
}

static int expect(struct launch *launch, const char *text, const char *awaited, struct error *err)
{
    const char *found;

    while (!(found = strstr(launch->output + launch->output_seen, text))) {
        if (launch->output_length > launch->output_seen + strlen(text))
            launch->output_seen = launch->output_length - strlen(text);
        if (wait_once(launch, -1, awaited, err) < 0)
            return -1;
    }
    launch->output_seen = (size_t)(found - launch->output) + strlen(text);
    return 0;
}

/* If the monitor has gone, the wait that follows says why. */
static void send_request(const struct launch *launch, enum init_request request)
{
    write_full(launch->input_fd, (char[]){(char)request, '\n'}, 2);
}

static int prepare(struct launch *launch, struct error *err)
{
    const struct bench_case *subject = launch->subject;

    launch->directory_fd = launch->process_fd = launch->input_fd = launch->output_fd = -1;
    launch->watch_fd = launch->api_fd = -1;
    launch->output = malloc(OUTPUT_BYTES);
    if (!launch->output)
        return error_host(err, "out of memory");
    launch->output[0] = '\0';

    if (path_format(launch->directory, err, "%s/%u", subject->directory, launch->slot) < 0)
        return -1;
    if (mkdir(launch->directory, 0700) < 0 ||
        (launch->directory_fd = open_directory(AT_FDCWD, launch->directory)) < 0)
        return error_host(err, "cannot make %s: %m", launch->directory);

    command_add(&launch->command, "%s", subject->monitor->path);
    if (subject->monitor->driver->prepare(launch, err) < 0)
        return -1;
    return launch->command.overflowed ? error_config(err, "the monitor's arguments are too long")
                                      : 0;
}

static int spawn_monitor(struct launch *launch, struct error *err)
{
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    bool piped = pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0;
    AUTO_CLOSE int its_input = input[0];
    AUTO_CLOSE int its_output = output[1];

    launch->input_fd = input[1];
    launch->output_fd = output[0];
    if (!piped)
        return error_host(err, "cannot make a pipe: %m");
    /* The request already waits when the clone wakes. */
    if (launch->purpose == PURPOSE_RESTORE)
        send_request(launch, INIT_PING);

    const int fds[] = {its_input, its_output, its_output};
    const struct spawn spawn = {launch->command.argv, fds, ARRAY_SIZE(fds), launch->directory};
    launch->deadline_ns = deadline_after(launch->subject->plan->timeout_ms);
    launch->start_ns = monotonic_ns();
    launch->pid = spawn_program(&spawn, err);
    if (launch->pid < 0)
        return -1;
    launch->process_fd = (int)syscall(SYS_pidfd_open, launch->pid, 0);
    return launch->process_fd < 0 ? error_host(err, "cannot watch the monitor: %m") : 0;
}

int launch_start(struct launch *launch, struct error *err)
{
    const struct monitor_driver *driver = launch->subject->monitor->driver;
    bool restoring = launch->purpose == PURPOSE_RESTORE;
    const char *first =
        launch->subject->plan->initrd[0] ? "init's first line" : "the guest's first line";

    if (prepare(launch, err) < 0 || spawn_monitor(launch, err) < 0 ||
        (restoring && driver->load && driver->load(launch, err) < 0) ||
        (restoring ? expect(launch, INIT_REPLY, "the clone's first reply", err)
                   : expect(launch, INIT_FIRST_LINE, first, err)) < 0)
        return -1;
    launch->ready_ns = monotonic_ns();
    return 0;
}

int launch_ask(struct launch *launch, enum init_request request, struct error *err)
{
    send_request(launch, request);
    return expect(launch, INIT_REPLY, "init's reply", err);
}

int launch_finish(struct launch *launch, struct error *err)
{
    int status;

    send_request(launch, INIT_QUIT);
    if (launch_wait(launch, launch->process_fd, "the monitor's exit", err) < 0)
        return -1;
    launch->exit_ns = monotonic_ns();
    if (waitpid(launch->pid, &status, 0) < 0)
        return error_host(err, "cannot wait for the monitor: %m");
    launch->pid = 0;
    /* thimble-vmm takes a guest that ends without touching a device for one that crashed. */
    if (launch->subject->plan->benchmark == BENCHMARK_FIRST_INSTRUCTION && WIFEXITED(status))
        return 0;
    return status == 0 ? 0 : fail(launch, "the monitor failed at", "the guest's end", err);
}

void launch_free(struct launch *launch)
{
    int *fds[] = {&launch->directory_fd, &launch->process_fd, &launch->input_fd,
                  &launch->output_fd,    &launch->watch_fd,   &launch->api_fd};

    if (!launch->output)
        return;
    if (launch->pid > 0) {
        kill(launch->pid, SIGKILL);
        waitpid(launch->pid, NULL, 0);
    }
    if (launch->directory_fd >= 0)
        remove_tree(AT_FDCWD, launch->directory);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        close_fd(fds[i]);
    free(launch->output);
    launch->output = NULL;
}
