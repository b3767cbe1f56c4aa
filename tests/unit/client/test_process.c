/* A command as the library sees it, with the test playing the guest on a socket pair. */
#include "base/io.h"
#include "host/common/deadline.h"
#include "host/lib/guest_config.h"
#include "host/lib/guest_process.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>

#define FIELDS(text) text, sizeof(text)

static const char defaults[] = "user=own\0env=A=image\0user=image\0entrypoint=tini\0cmd=serve";

static thimble_guest *handle;
static thimble_command *command;
static thimble_process *process;
static struct thimble_status status;
static struct thimble_error error;
static struct wire_link guest;
static char storage[WIRE_FRAME_BYTES], output[FRAME_DATA_MAX_BYTES];
static size_t length;

static void make_command(void)
{
    command = thimble_command_new((const char *[]){"echo", "", NULL}, NULL);
}

static void clean_up(void)
{
    thimble_process_close(process);
    thimble_close(handle);
    thimble_command_free(command);
}

static void set(const char *name, const char *value)
{
    ck_assert_int_eq(thimble_command_set(command, name, value, NULL), 0);
}

static struct frame hear(enum frame_type type)
{
    struct frame frame;
    struct error err;

    ck_assert_msg(wire_receive(&guest, storage, &frame, &err) == 0, "%s", err.message);
    ck_assert_int_eq(frame.type, type);
    return frame;
}

static void say(enum frame_type type, const char *payload, size_t size)
{
    struct frame_header header = wire_header(type, (uint32_t)size);

    ck_assert_int_eq(write_full(guest.fd, &header, sizeof(header)), 0);
    ck_assert_int_eq(write_full(guest.fd, payload, size), 0);
}

/* Returns the request. */
static struct frame start(bool greeting)
{
    struct error err;
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    struct attachment attachment = {pair[0], -1, greeting, NEVER_NS,
                                    .defaults = {0, defaults, sizeof(defaults)}};
    guest = (struct wire_link){.fd = pair[1]};
    process = process_start(handle, command, &attachment, &err);
    ck_assert_msg(process, "%s", err.message);
    return hear(FRAME_EXEC);
}

static int next_event(int timeout_ms)
{
    return thimble_process_read(process, output, sizeof(output), &length, timeout_ms, &error);
}

static void expect_exit(int code)
{
    ck_assert_int_eq(next_event(-1), THIMBLE_EVENT_EXIT);
    ck_assert_int_eq(thimble_process_status(process, &status, NULL), 0);
    ck_assert_int_eq(status.code, code);
}

static void assert_request(const char *fields, size_t size)
{
    struct frame request = start(false);

    ck_assert_uint_eq(request.length, size);
    ck_assert_mem_eq(request.payload, fields, size);
}

START_TEST(a_commands_options_follow_the_guests)
{
    set("env", "A=own");
    set("workdir", "/w");
    set("terminal", "80x24");
    assert_request(FIELDS("env=A=image\0arg=echo\0arg=\0env=A=own\0dir=/w\0user=own\0terminal=1\0"
                          "columns=80\0rows=24"));
}
END_TEST

START_TEST(no_arguments_run_the_images_command)
{
    thimble_command_free(command);
    command = thimble_command_new(NULL, NULL);
    set("entrypoint", "true");
    assert_request(FIELDS("arg=tini\0arg=serve\0env=A=image\0user=own"));
}
END_TEST

START_TEST(a_lack_of_memory_reaches_the_caller_and_the_keeper)
{
    static const char *const told[] = {"old?", "echo"};
    struct control_message message;
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    start(false);
    process->attachment.token_fd = pair[0];
    say(FRAME_OK, FIELDS("earlier_out_of_memory=old\033"));
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_NONE);
    ck_assert_int_eq(thimble_process_out_of_memory(process), 0);
    say(FRAME_EXIT, FIELDS("status=2\0out_of_memory=cc1\033"));
    expect_exit(2);
    expect_exit(2);
    ck_assert_int_eq(thimble_process_out_of_memory(process), 1);
    ck_assert_ptr_nonnull(strstr(status.message, "killed cc1?; give it more with --memory"));
    for (size_t i = 0; i < ARRAY_SIZE(told); i++) {
        ck_assert_int_eq(control_receive(pair[1], &message, 0), 1);
        ck_assert_int_eq(message.frame.type, CONTROL_OUT_OF_MEMORY);
        ck_assert_str_eq(frame_text(&message.frame, "command"), told[i]);
    }
    ck_assert_int_eq(control_receive(pair[1], &message, 0), 0);
}
END_TEST

START_TEST(frames_may_arrive_a_byte_at_a_time)
{
    static const char stream[] = "OK 1073741824\n\1\2\0\0\0\0\0\0\1\61\0\0\2\0\0\0hi";

    start(true);
    for (size_t i = 0; i < sizeof(stream) - 1; i++) {
        ck_assert_int_eq(next_event(0), THIMBLE_EVENT_NONE);
        ck_assert_int_eq(write_full(guest.fd, &stream[i], 1), 0);
    }
    ck_assert_int_eq(thimble_process_read(process, output, 1, &length, 0, NULL),
                     THIMBLE_EVENT_STDERR);
    ck_assert_int_eq(output[0], 'h');
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_STDERR);
    ck_assert(length == 1 && output[0] == 'i');
    ck_assert_int_eq(thimble_process_status(process, &status, &error), -1);
    ck_assert_int_eq(error.code, THIMBLE_ERROR_BUSY);

    say(FRAME_EXIT, FIELDS("status=137\0signal=9"));
    expect_exit(137);
    expect_exit(137);
    ck_assert_int_eq(status.signal, SIGKILL);
}
END_TEST

START_TEST(a_command_that_cannot_run_has_a_printable_reason)
{
    start(false);
    say(FRAME_ERROR, FIELDS("status=127\0message=not\033[2J\nfound"));
    expect_exit(127);
    ck_assert_str_eq(status.message, "not?[2J found");
}
END_TEST

static const struct {
    enum frame_type type;
    const char *payload;
    size_t size;
    const char *message;
} lies[] = {
    {FRAME_EXIT, FIELDS("status=256"), "impossible"},
    {FRAME_EXIT, FIELDS("status=0\0signal=9"), "impossible"},
    {FRAME_EXIT, "", 0, "impossible"},
    {FRAME_EXIT, "status=0", 8, "broke the protocol"},
    {FRAME_ERROR, FIELDS("status=0\0message=no"), "no"},
    {FRAME_CREDIT, FIELDS("bytes=1"), "never sent"},
    {FRAME_OK, "", 0, "out of turn"},
    {FRAME_FILE, FIELDS("name=x"), "out of turn"},
    {FRAME_STDOUT, storage, FRAME_DATA_MAX_BYTES + 1, "over the limit"},
    {FRAME_STDOUT, "", 0, "closed the connection"},
};

START_TEST(a_lying_guest_fails_for_good)
{
    start(false);
    say(FRAME_OK, "", 0);
    say(lies[_i].type, lies[_i].payload, lies[_i].size);
    shutdown(guest.fd, SHUT_WR);
    for (int repeat = 0; repeat < 2; repeat++) {
        ck_assert_int_eq(next_event(-1), -1);
        ck_assert_int_eq(error.code, THIMBLE_ERROR_GUEST);
        assert_contains(error.message, lies[_i].message);
    }
}
END_TEST

/* Returns the keeper's end of the guest's handle. */
static int start_and_lose_the_connection(void)
{
    struct error err;
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    handle = guest_new(pair[0], "g", &err);
    start(false);
    close(guest.fd);
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_NONE);
    return pair[1];
}

START_TEST(a_closed_connection_is_explained_without_blocking)
{
    int keeper_fd = start_and_lose_the_connection();
    struct wire_buffer end = {0};

    ck_assert(!readable_by(thimble_process_fd(process), 0));
    control_begin(&end, CONTROL_END);
    wire_add_number(&end, "reason", THIMBLE_END_CRASH);
    wire_add_text(&end, "message", "the guest crashed");
    ck_assert_int_eq(control_send(keeper_fd, &end, NULL, 0, 0), 0);
    ck_assert(readable_by(thimble_process_fd(process), 0));
    ck_assert_int_eq(next_event(0), -1);
    ck_assert_int_eq(error.code, THIMBLE_ERROR_ENDED);
    ck_assert_str_eq(error.message, "the guest crashed");
}
END_TEST

START_TEST(a_connection_that_a_living_guest_closed_is_its_fault)
{
    set("timeout", "1h");
    start_and_lose_the_connection();
    process->explained_by_ns = 1;
    ck_assert_int_eq(next_event(0), -1);
    ck_assert_int_eq(error.code, THIMBLE_ERROR_GUEST);
    ck_assert(readable_by(thimble_process_fd(process), 0));
}
END_TEST

START_TEST(input_waits_for_credit)
{
    static const char input[1000];
    size_t sent = 0;

    set("stdin", "true");
    start(false);
    say(FRAME_OK, "", 0);
    for (ssize_t taken; (taken = thimble_process_write(process, input, sizeof(input), NULL)) > 0;) {
        ck_assert_int_eq(hear(FRAME_STDIN).length, taken);
        sent += (size_t)taken;
    }
    ck_assert_uint_eq(sent, STDIN_WINDOW_BYTES);
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_NONE);

    ck_assert_int_eq(thimble_process_signal(process, SIGTERM, NULL), 0);
    struct frame frame = hear(FRAME_SIGNAL);
    ck_assert_uint_eq(frame_number(&frame, "signal", 0), SIGTERM);

    say(FRAME_CREDIT, FIELDS("bytes=7"));
    ck_assert_int_eq(next_event(-1), THIMBLE_EVENT_WRITABLE);
    ck_assert_int_eq(thimble_process_write(process, input, sizeof(input), NULL), 7);
    ck_assert_int_eq(thimble_process_close_stdin(process, NULL), 0);
    hear(FRAME_STDIN);
    hear(FRAME_STDIN_END);
    ck_assert_int_eq(thimble_process_write(process, input, 1, NULL), -1);
}
END_TEST

START_TEST(credit_without_reading_piles_nothing_up)
{
    set("stdin", "true");
    start(false);
    say(FRAME_OK, "", 0);
    for (int round = 0; round < 100; round++) {
        if (thimble_process_write(process, output, sizeof(output), NULL) > 0)
            say(FRAME_CREDIT, FIELDS("bytes=65536"));
        ck_assert_int_ge(next_event(0), 0);
    }
    ck_assert_uint_le(process->exchange.outgoing.capacity, 2 * WIRE_FRAME_BYTES);
}
END_TEST

START_TEST(a_silent_guest_times_out_and_is_hung_up_on)
{
    set("timeout", "20ms");
    start(false);
    ck_assert(readable_by(thimble_process_fd(process), NEVER_NS));
    expect_exit(124);
    ck_assert(status.timed_out);
    ck_assert_int_eq(read(guest.fd, output, 1), 0);
}
END_TEST

START_TEST(a_command_that_ended_in_time_may_be_read_late)
{
    set("timeout", "1h");
    start(false);
    say(FRAME_OK, "", 0);
    say(FRAME_STDOUT, FIELDS("one"));
    say(FRAME_STDOUT, FIELDS("two"));
    say(FRAME_EXIT, FIELDS("status=3"));
    process->deadline_ns = 1;
    ck_assert_int_eq(next_event(-1), THIMBLE_EVENT_STDOUT);
    ck_assert_int_eq(next_event(-1), THIMBLE_EVENT_STDOUT);
    expect_exit(3);
}
END_TEST

START_TEST(a_writer_is_woken_whichever_call_makes_room)
{
    set("stdin", "true");
    start(false);
    say(FRAME_OK, "", 0);
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_NONE);
    while (thimble_process_write(process, "x", 1, NULL) == 1)
        continue;
    while (recv(guest.fd, output, sizeof(output), MSG_DONTWAIT) > 0)
        continue;
    ck_assert_int_eq(thimble_process_resize(process, 1, 1, NULL), 0);
    ck_assert(readable_by(thimble_process_fd(process), 1));
    ck_assert_int_eq(next_event(0), THIMBLE_EVENT_WRITABLE);
}
END_TEST

/* Returns the writing end of a pipe that holds one page. */
static int small_pipe(int *read_fd)
{
    int ends[2];

    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_gt(fcntl(ends[0], F_SETPIPE_SZ, 1), 0);
    *read_fd = ends[0];
    return ends[1];
}

START_TEST(a_stuck_reader_does_not_hold_up_the_timeout)
{
    int read_fd, write_fd = small_pipe(&read_fd);

    set("timeout", "200ms");
    start(false);
    say(FRAME_OK, "", 0);
    say(FRAME_STDOUT, output, sizeof(output));
    ck_assert_int_eq(thimble_process_relay(process, -1, write_fd, -1, -1, &status, NULL), 1);
    ck_assert_int_eq(status.code, 124);
}
END_TEST

START_TEST(an_interrupted_relay_loses_nothing)
{
    static char sent[3 * PIPE_BUF], received[sizeof(sent)];
    int read_fd, write_fd = small_pipe(&read_fd);
    size_t total = 0;

    for (size_t i = 0; i < sizeof(sent); i++)
        sent[i] = (char)(i % 251);
    start(false);
    say(FRAME_OK, "", 0);
    say(FRAME_STDOUT, sent, sizeof(sent));
    say(FRAME_EXIT, FIELDS("status=3"));
    /* It is interrupted whenever there is something to read. */
    while (thimble_process_relay(process, -1, write_fd, -1, read_fd, &status, NULL) == 0)
        total += (size_t)read(read_fd, received + total, sizeof(received) - total);
    ck_assert_int_eq(status.code, 3);
    ck_assert_mem_eq(received, sent, sizeof(sent));
}
END_TEST

START_TEST(a_closed_reader_raises_no_signal)
{
    int read_fd, write_fd = small_pipe(&read_fd);

    signal(SIGPIPE, SIG_DFL);
    close(read_fd);
    start(false);
    say(FRAME_OK, "", 0);
    say(FRAME_STDOUT, FIELDS("lost"));
    ck_assert_int_eq(thimble_process_relay(process, -1, write_fd, -1, -1, &status, NULL), 1);
    ck_assert_int_eq(status.code, 128 + SIGPIPE);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_command, clean_up);
    tcase_add_test(tests, a_commands_options_follow_the_guests);
    tcase_add_test(tests, no_arguments_run_the_images_command);
    tcase_add_test(tests, a_lack_of_memory_reaches_the_caller_and_the_keeper);
    tcase_add_test(tests, frames_may_arrive_a_byte_at_a_time);
    tcase_add_test(tests, a_command_that_cannot_run_has_a_printable_reason);
    tcase_add_loop_test(tests, a_lying_guest_fails_for_good, 0, ARRAY_SIZE(lies));
    tcase_add_test(tests, a_closed_connection_is_explained_without_blocking);
    tcase_add_test(tests, a_connection_that_a_living_guest_closed_is_its_fault);
    tcase_add_test(tests, input_waits_for_credit);
    tcase_add_test(tests, credit_without_reading_piles_nothing_up);
    tcase_add_test(tests, a_silent_guest_times_out_and_is_hung_up_on);
    tcase_add_test(tests, a_command_that_ended_in_time_may_be_read_late);
    tcase_add_test(tests, a_writer_is_woken_whichever_call_makes_room);
    tcase_add_test(tests, a_stuck_reader_does_not_hold_up_the_timeout);
    tcase_add_test(tests, an_interrupted_relay_loses_nothing);
    tcase_add_test(tests, a_closed_reader_raises_no_signal);
}
