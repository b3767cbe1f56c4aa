/* Joins a command to descriptors that are shared with others, and so must stay blocking. */
#include "host/common/deadline.h"
#include "host/lib/guest_process.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

/* Bytes on their way: [start, end) of `bytes`. */
struct chunk {
    size_t start, end;
    char bytes[FRAME_DATA_MAX_BYTES];
};

enum write_method {
    WRITE_UNKNOWN,
    WRITE_PLAIN,  /* A file, which never waits for a reader. */
    WRITE_NOWAIT, /* With RWF_NOWAIT. */
    WRITE_POLLED, /* Only as much as poll() promises room for. */
};

/* What outlasts an interruption. */
struct stream_relay {
    bool input_ended;
    bool raised_sigpipe;
    unsigned stream; /* Where `output` goes: 0 for stdout, 1 for stderr. */
    enum write_method methods[2];
    struct chunk input, output;
};

struct ends {
    int input_fd, output_fds[2], interrupt_fd;
};

/* write(), but with EAGAIN where that would wait. */
static ssize_t write_now(int fd, enum write_method *method, const void *bytes, size_t length)
{
    struct stat info;

    if (*method == WRITE_UNKNOWN) {
        bool is_file = fstat(fd, &info) == 0 && (S_ISREG(info.st_mode) || S_ISBLK(info.st_mode));
        *method = is_file ? WRITE_PLAIN : WRITE_NOWAIT;
    }
    if (*method == WRITE_NOWAIT) {
        ssize_t written = pwritev2(fd, &(struct iovec){(void *)bytes, length}, 1, -1, RWF_NOWAIT);

        if (written >= 0 || (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL))
            return written;
        *method = WRITE_POLLED;
    }
    if (*method == WRITE_PLAIN)
        return write(fd, bytes, length);
    if (poll_until(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) > 0)
        return write(fd, bytes, min_u64(length, PIPE_BUF));
    errno = EAGAIN;
    return -1;
}

static int write_output(thimble_process *process, const struct ends *ends, struct error *err)
{
    struct stream_relay *relay = process->relay;
    struct chunk *output = &relay->output;
    int fd = ends->output_fds[relay->stream];

    while (fd >= 0 && output->start < output->end) {
        ssize_t written = write_now(fd, &relay->methods[relay->stream],
                                    output->bytes + output->start, output->end - output->start);

        if (written >= 0) {
            output->start += (size_t)written;
        } else if (errno == EPIPE || errno == ECONNRESET) {
            relay->raised_sigpipe = errno == EPIPE;
            process_cut_short(process, SIGPIPE);
            break;
        } else if (errno != EAGAIN && errno != EINTR) {
            return error_host(err, "cannot write the command's output: %m");
        } else if (deadline_passed(process->deadline_ns)) {
            process_time_out(process);
            break;
        } else {
            return 0;
        }
    }
    output->start = output->end = 0;
    return 0;
}

static int read_input(struct stream_relay *relay, int fd, struct error *err)
{
    ssize_t length = read(fd, relay->input.bytes, sizeof(relay->input.bytes));

    /* EIO is a terminal that has hung up, and EBADF an input that was never open. */
    if (length < 0 && errno != EIO && errno != EBADF)
        return errno == EAGAIN || errno == EINTR ? 0 : error_host(err, "cannot read the input: %m");
    relay->input.start = 0;
    relay->input.end = length > 0 ? (size_t)length : 0;
    relay->input_ended = length <= 0;
    return 0;
}

static int send_input(thimble_process *process, struct thimble_error *error)
{
    struct chunk *input = &process->relay->input;

    if (input->start == input->end)
        return process->relay->input_ended ? thimble_process_close_stdin(process, error) : 0;

    ssize_t taken = thimble_process_write(process, input->bytes + input->start,
                                          input->end - input->start, error);
    input->start += taken > 0 ? (size_t)taken : 0;
    return taken < 0 ? -1 : 0;
}

/* Waits unless `busy`, and reads the input. Returns 1 to go on, 0 when interrupted, or -1. */
static int await(thimble_process *process, const struct ends *ends, bool busy, struct error *err)
{
    struct stream_relay *relay = process->relay;
    bool blocked = relay->output.start < relay->output.end;
    bool wants_input = !relay->input_ended && relay->input.start == relay->input.end;
    struct pollfd fds[] = {
        {.fd = ends->interrupt_fd, .events = POLLIN},
        {.fd = wants_input ? ends->input_fd : -1, .events = POLLIN},
        {.fd = blocked ? ends->output_fds[relay->stream] : process->poll_fd,
         .events = blocked ? POLLOUT : POLLIN},
    };

    if (poll_until(fds, ARRAY_SIZE(fds), busy && !blocked ? 0 : process->deadline_ns) < 0)
        return error_host(err, "cannot wait for the command: %m");
    if (fds[0].revents)
        return 0;
    return fds[1].revents && read_input(relay, ends->input_fd, err) < 0 ? -1 : 1;
}

static int run_relay(thimble_process *process, const struct ends *ends, struct thimble_error *error)
{
    struct stream_relay *relay = process->relay;
    struct error err;

    for (;;) {
        /* Until a read finds nothing, more may be waiting than the process's descriptor shows. */
        int event = THIMBLE_EVENT_STDOUT;

        if (relay->output.end == 0) {
            event = thimble_process_read(process, relay->output.bytes, sizeof(relay->output.bytes),
                                         &relay->output.end, 0, error);
            relay->stream = event == THIMBLE_EVENT_STDERR;
        }
        if (event == THIMBLE_EVENT_EXIT)
            return 1;
        if (event < 0 || send_input(process, error) < 0)
            return -1;

        int result = write_output(process, ends, &err);
        if (result == 0)
            result = await(process, ends, event != THIMBLE_EVENT_NONE, &err);
        if (result <= 0)
            return result < 0 ? error_export(&err, error) : 0;
    }
}

static int open_relay(thimble_process *process, int stdin_fd, struct error *err)
{
    struct stream_relay *relay = malloc(sizeof(*relay));

    if (!relay)
        return error_memory(err);
    memset(relay, 0, offsetof(struct stream_relay, input.bytes));
    relay->output.start = relay->output.end = 0;
    pthread_mutex_lock(&process->lock);
    relay->input_ended = stdin_fd < 0 || !process->exchange.stdin_open;
    pthread_mutex_unlock(&process->lock);
    process->relay = relay;
    return 0;
}

int thimble_process_relay(thimble_process *process, int stdin_fd, int stdout_fd, int stderr_fd,
                          int interrupt_fd, struct thimble_status *status,
                          struct thimble_error *error)
{
    struct ends ends = {stdin_fd, {stdout_fd, stderr_fd}, interrupt_fd};
    sigset_t sigpipe, before;
    struct error err;

    if (!process->relay && open_relay(process, stdin_fd, &err) < 0)
        return error_export(&err, error);

    /* A write to a closed pipe raises SIGPIPE at this thread: hold it back, then take it away. */
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    int result = run_relay(process, &ends, error);
    if (process->relay->raised_sigpipe)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    process->relay->raised_sigpipe = false;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    return result > 0 && thimble_process_status(process, status, error) < 0 ? -1 : result;
}
