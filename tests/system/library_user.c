/*
 * Uses libthimble as a server would: commands from several threads on one handle, an event loop,
 * and a guest that outlives the thread that started it. Then it checks that the library left no
 * descriptor, child or signal setting behind.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <thimble.h>
#include <unistd.h>

#define THREADS     4
#define INPUT_BYTES 600000

static _Thread_local struct thimble_error error;

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : errx(1, "line %d: %s (%s)", __LINE__, #condition, error.message))

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static thimble_process *start_command(thimble_guest *guest, const char *program)
{
    thimble_command *command = thimble_command_new((const char *[]){program, NULL}, &error);

    REQUIRE(command && thimble_command_set(command, "stdin", "true", &error) == 0);
    thimble_process *process = thimble_exec(guest, command, &error);
    REQUIRE(process);
    thimble_command_free(command);
    return process;
}

/* More input than the guest has room for, so the loop must wait until it is writable again. */
static void *echo_by_event_loop(void *guest)
{
    thimble_process *process = start_command(guest, "cat");
    static const char input[INPUT_BYTES];
    size_t written = 0, echoed = 0, length;
    struct thimble_status status;
    char output[5000];

    for (int event = THIMBLE_EVENT_WRITABLE; event != THIMBLE_EVENT_EXIT;) {
        if (event == THIMBLE_EVENT_WRITABLE) {
            ssize_t taken =
                thimble_process_write(process, input + written, sizeof(input) - written, &error);
            REQUIRE(taken >= 0);
            written += (size_t)taken;
            REQUIRE(written < sizeof(input) || thimble_process_close_stdin(process, &error) == 0);
        } else if (event == THIMBLE_EVENT_NONE) {
            REQUIRE(poll(&(struct pollfd){thimble_process_fd(process), POLLIN}, 1, -1) == 1);
        }
        event = thimble_process_read(process, output, sizeof(output), &length, 0, &error);
        REQUIRE(event >= 0);
        echoed += length;
    }
    REQUIRE(thimble_process_status(process, &status, &error) == 0);
    REQUIRE(status.code == 0 && echoed == sizeof(input));
    thimble_process_close(process);
    return NULL;
}

static void *start_guest(void *unused)
{
    thimble_guest *guest = thimble_start(NULL, 0, &error);

    (void)unused;
    REQUIRE(guest);
    return guest;
}

static void write_to_a_closed_pipe(thimble_guest *guest)
{
    thimble_process *process = start_command(guest, "yes");
    struct thimble_status status;
    int ends[2];

    REQUIRE(pipe(ends) == 0 && close(ends[0]) == 0);
    REQUIRE(thimble_process_relay(process, -1, ends[1], -1, -1, &status, &error) == 1);
    REQUIRE(status.signal == SIGPIPE);
    close(ends[1]);
    thimble_process_close(process);
}

static void stop_by_another_handle(thimble_guest *guest)
{
    thimble_guest *other = thimble_open(thimble_name(guest), &error);
    struct thimble_end end;

    REQUIRE(other && thimble_wait(guest, 0, &end, &error) == 0);
    REQUIRE(thimble_stop(other, &error) == 0 && thimble_stop(other, &error) == 0);
    REQUIRE(poll(&(struct pollfd){thimble_fd(guest), POLLIN}, 1, -1) == 1);
    REQUIRE(thimble_wait(guest, 0, &end, &error) == 1 && end.reason == THIMBLE_END_STOPPED);
    REQUIRE(thimble_pause(guest, &error) < 0 && error.code == THIMBLE_ERROR_ENDED);
    REQUIRE(!thimble_open(thimble_name(guest), &error) && error.code == THIMBLE_ERROR_NOT_FOUND);
    thimble_close(other);
}

int main(void)
{
    int descriptors = count_descriptors();
    pthread_t threads[THREADS];
    sigset_t blocked;
    void *guest;

    signal(SIGPIPE, SIG_DFL);
    REQUIRE(pthread_create(&threads[0], NULL, start_guest, NULL) == 0);
    pthread_join(threads[0], &guest);
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, echo_by_event_loop, guest) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    write_to_a_closed_pipe(guest);
    stop_by_another_handle(guest);
    thimble_close(guest);

    REQUIRE(count_descriptors() == descriptors);
    REQUIRE(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    REQUIRE(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGPIPE));
    REQUIRE(signal(SIGPIPE, SIG_DFL) == SIG_DFL && signal(SIGCHLD, SIG_DFL) == SIG_DFL);
    return 0;
}
