#include "base/unix_socket.h"
#include "devices/console.h"
#include "tests/unit/devices/checks.h"

#include <fcntl.h>
#include <linux/virtio_console.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define PIPE_BYTES 4096
#define CHUNK      10000

enum {
    INPUT,
    OUTPUT
};

static int keyboard_fd, screen_fd;

static void attach(struct console_config config, struct console_stdio stdio)
{
    struct error err;

    guest_attach(console_create(&config, &stdio, &guest.host, &err), &err);
}

static int make_screen(void)
{
    int screen[2];

    ck_assert_int_eq(pipe2(screen, O_NONBLOCK), 0);
    ck_assert_int_eq(fcntl(screen[0], F_SETPIPE_SZ, PIPE_BYTES), PIPE_BYTES);
    screen_fd = screen[0];
    return screen[1];
}

static void attach_pipes(bool escape)
{
    int keyboard[2];

    ck_assert_int_eq(pipe2(keyboard, O_NONBLOCK), 0);
    keyboard_fd = keyboard[1];
    attach((struct console_config){CONSOLE_STDIO},
           (struct console_stdio){keyboard[0], make_screen(), escape});
}

/* As Linux does: the size is read last. */
static void probe(void)
{
    driver_start(0, 64);
    read_register(VIRTIO_MMIO_CONFIG);
    device_run();
}

static void print(const char *text)
{
    driver_offer_one(OUTPUT, guest_copy(text, strlen(text)), strlen(text), false);
    ck_assert_uint_eq(driver_wait_used(OUTPUT).length, 0);
    device_run();
}

static void print_pattern(unsigned chunks)
{
    for (size_t i = 0; i < chunks; i++)
        driver_offer_one(OUTPUT, guest_pattern(i * CHUNK, CHUNK), CHUNK, false);
    device_run();
}

static void assert_reads(int fd, const char *expected)
{
    char text[64] = "";

    ck_assert_int_gt(read(fd, text, sizeof(text) - 1), 0);
    ck_assert_str_eq(text, expected);
}

static void assert_guest_reads(const char *expected)
{
    driver_offer_room(INPUT, 1, 64);
    struct used used = driver_wait_used(INPUT);
    ck_assert_uint_eq(used.length, strlen(expected));
    ck_assert_str_eq((char *)used.data, expected);
}

START_TEST(text_crosses_both_ways)
{
    attach_pipes(false);
    probe();
    print("hello");
    assert_reads(screen_fd, "hello");
    write_text(keyboard_fd, "ls\x1dq\n");
    assert_guest_reads("ls\x1dq\n");
    device_run();
    ck_assert(!console_stop_requested(guest.device) && device_is_idle());
}

START_TEST(input_waits_until_the_driver_is_past_its_probe)
{
    attach_pipes(false);
    write_text(keyboard_fd, "early");
    driver_start(0, 64);
    driver_offer_room(INPUT, 1, 64);
    device_run();
    ck_assert_uint_eq(driver_used_count(INPUT), 0);
    if (_i)
        print("x");
    else
        read_register(VIRTIO_MMIO_CONFIG);
    ck_assert_uint_eq(driver_wait_used(INPUT).length, 5);
}

START_TEST(a_slow_reader_loses_nothing)
{
    uint64_t position = 0;

    attach_pipes(false);
    probe();
    print_pattern(30);
    ck_assert_uint_lt(driver_used_count(OUTPUT), 10);
    while (position < 30 * CHUNK) {
        device_skip_time(CONSOLE_PATIENCE_NS / 10);
        read_pattern(screen_fd, &position);
        device_run();
    }
    ck_assert(driver_used_count(OUTPUT) == 30 && COUNTER(dropped) == 0 && device_is_idle());
}

START_TEST(a_reader_that_never_reads_loses_the_oldest_output)
{
    uint64_t position = 0;

    attach_pipes(false);
    probe();
    print_pattern(30);
    device_skip_time(CONSOLE_PATIENCE_NS);
    ck_assert_uint_eq(driver_used_count(OUTPUT), 30);
    ck_assert_uint_eq(COUNTER(dropped), 30 * CHUNK - PIPE_BYTES - CONSOLE_BACKLOG_BYTES);
    ck_assert(device_is_idle());

    read_pattern(screen_fd, &position);
    for (position += COUNTER(dropped); position < 30 * CHUNK; read_pattern(screen_fd, &position))
        device_run();
}

START_TEST(a_reader_that_never_reads_holds_up_no_pause_reset_or_flush)
{
    attach_pipes(false);
    probe();
    print_pattern(30);
    device_enter(VIRTIO_PAUSED);
    write_register(VIRTIO_MMIO_STATUS, 0);
    virtio_device_request(guest.device, VIRTIO_FLUSHED);
    device_run();
    device_skip_time(CONSOLE_PATIENCE_NS);
    ck_assert(virtio_device_settled(guest.device) && device_is_idle());
}

START_TEST(a_flush_waits_for_a_slow_reader)
{
    uint64_t position = 0;

    attach_pipes(false);
    probe();
    print_pattern(5);
    virtio_device_request(guest.device, VIRTIO_FLUSHED);
    while (!virtio_device_settled(guest.device)) {
        device_skip_time(CONSOLE_PATIENCE_NS / 10);
        read_pattern(screen_fd, &position);
    }
    ck_assert_uint_eq(position, 5 * CHUNK);
}

START_TEST(a_pause_does_not_count_against_the_reader)
{
    attach_pipes(false);
    probe();
    print_pattern(30);
    device_enter(VIRTIO_PAUSED);
    /* As if the pause had begun, and all before it had happened, that much earlier. */
    guest.device->clock_stopped_ns -= CONSOLE_PATIENCE_NS;
    guest.device->clock_lag_ns -= CONSOLE_PATIENCE_NS;
    device_enter(VIRTIO_RUNNING);
    device_run();
    ck_assert_uint_eq(COUNTER(dropped), 0);
}

START_TEST(a_closed_reader_costs_only_the_output)
{
    attach_pipes(false);
    probe();
    close(screen_fd);
    print_pattern(30);
    ck_assert(driver_used_count(OUTPUT) == 30 && COUNTER(dropped) == 30 * CHUNK);
    ck_assert(device_is_idle());
}

/* None, a pipe at its end, /dev/null, a file, and one that cannot be read. */
START_TEST(input_that_has_ended_leaves_the_device_idle)
{
    int ended[2], file = open("input", O_RDWR | O_CREAT, 0600);

    ck_assert(pipe(ended) == 0 && close(ended[1]) == 0 && pwrite(file, "text", 4, 0) == 4);
    int inputs[] = {-1, ended[0], open("/dev/null", O_RDONLY), file, open("/dev/null", O_WRONLY)};
    attach((struct console_config){CONSOLE_STDIO},
           (struct console_stdio){inputs[_i], make_screen()});
    probe();
    if (inputs[_i] == file)
        assert_guest_reads("text");
    driver_offer_room(INPUT, 1, 64);
    print("alive");
    assert_reads(screen_fd, "alive");
    ck_assert(driver_used_count(INPUT) == 0 && device_is_idle());
}

START_TEST(endless_input_waits_for_the_guest)
{
    attach((struct console_config){CONSOLE_STDIO},
           (struct console_stdio){open("/dev/zero", O_RDONLY), make_screen()});
    probe();
    driver_offer_room(INPUT, 64, 4096);
    device_run();
    ck_assert(COUNTER(bytes_in) == 64 * 4096 && COUNTER(dropped) == 0 && device_is_idle());
}

START_TEST(the_escape_works_even_if_the_guest_takes_nothing)
{
    attach_pipes(true);
    probe();
    write_text(keyboard_fd, "q\x1d\x1dq\x1dx");
    assert_guest_reads("q\x1dq\x1dx");
    for (unsigned i = 0; i < 20; i++) {
        ck_assert_int_eq(write(keyboard_fd, guest_alloc(4096, 1), 4096), 4096);
        device_run();
    }
    write_text(keyboard_fd, "\x1d");
    device_run();
    take_signal(guest.host.control_fd);
    ck_assert(!console_stop_requested(guest.device));
    write_text(keyboard_fd, "q");
    device_run();
    ck_assert(console_stop_requested(guest.device) && take_signal(guest.host.control_fd));
}

START_TEST(the_size_is_announced_after_the_probe_and_on_a_change)
{
    attach_pipes(false);
    console_resize(guest.device, 80, 24);
    device_settle();
    for (uint32_t rows = 24; rows < 26; rows++) {
        if (rows == 24)
            driver_start(0, 64);
        else
            console_resize(guest.device, 80, rows);
        device_run();
        ck_assert_uint_eq(read_register(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
        write_register(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_CONFIG);
        ck_assert_uint_eq(read_register(VIRTIO_MMIO_CONFIG), 80 | rows << 16);
    }
}

START_TEST(a_file_is_added_to_and_a_fifo_needs_no_reader)
{
    struct error err;

    ck_assert(!_i || mkfifo("log", 0600) == 0);
    for (int run = _i; run < 2; run++) {
        attach((struct console_config){CONSOLE_FILE, "log"}, (struct console_stdio){0});
        probe();
        print("run ");
    }
    assert_reads(open("log", O_RDONLY), _i ? "run " : "run run ");
    ck_assert_ptr_null(
        console_create(&(struct console_config){CONSOLE_FILE, "no/log"}, NULL, &guest.host, &err));
    assert_contains(err.message, "no/log");
}

static int connect_client(void)
{
    struct error err;
    int fd = unix_connect("console", &err);

    ck_assert_int_eq(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    device_run();
    return fd;
}

START_TEST(a_socket_keeps_the_latest_output_for_its_next_client)
{
    uint64_t position = 30 * CHUNK - CONSOLE_BACKLOG_BYTES;
    char byte;

    attach((struct console_config){CONSOLE_SOCKET, "console"}, (struct console_stdio){0});
    probe();
    print_pattern(30);
    device_enter(VIRTIO_FLUSHED);
    device_enter(VIRTIO_RUNNING);
    ck_assert(driver_used_count(OUTPUT) == 30 && device_is_idle());
    probe();

    int first = connect_client();
    read_pattern(first, &position);
    ck_assert_uint_eq(position, 30 * CHUNK);
    ck_assert_int_eq(read(connect_client(), &byte, 1), 0);
    write_text(first, "last words");
    close(first);
    print("unseen");
    assert_guest_reads("last words");

    int second = connect_client();
    assert_reads(second, "unseen");
    shutdown(second, SHUT_WR);
    print("more");
    assert_reads(second, "more");
    ck_assert(device_is_idle());
}

START_TEST(a_socket_client_that_reads_a_little_counts_as_alive)
{
    uint8_t bytes[CONSOLE_BACKLOG_BYTES];

    attach((struct console_config){CONSOLE_SOCKET, "console"}, (struct console_stdio){0});
    probe();
    int client = connect_client();
    print_pattern(60);
    ck_assert_int_eq(read(client, bytes, sizeof(bytes)), sizeof(bytes));
    device_skip_time(CONSOLE_PATIENCE_NS);
    ck_assert_uint_eq(COUNTER(dropped), 0);
}

START_TEST(a_load_neither_repeats_nor_skips_output)
{
    const size_t length = 3 * CONSOLE_BACKLOG_BYTES;
    uint64_t position = 0;

    attach_pipes(false);
    probe();
    driver_offer_one(OUTPUT, guest_pattern(0, length), length, false);
    device_run();
    virtio_device_request(guest.device, VIRTIO_FLUSHED);
    for (; !virtio_device_settled(guest.device); read_pattern(screen_fd, &position))
        device_run();
    device_save();

    attach_pipes(false);
    ck_assert_pstr_eq(device_load(), NULL);
    write_text(keyboard_fd, "input");
    driver_offer_room(INPUT, 1, 64);
    device_run_checking_dirty_pages();
    for (device_enter(VIRTIO_RUNNING); position < length; device_run())
        read_pattern(screen_fd, &position);
    ck_assert(position == length && driver_used_count(OUTPUT) == 1);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, guest_init, NULL);
    tcase_add_test(tests, text_crosses_both_ways);
    tcase_add_loop_test(tests, input_waits_until_the_driver_is_past_its_probe, 0, 2);
    tcase_add_test(tests, a_slow_reader_loses_nothing);
    tcase_add_test(tests, a_reader_that_never_reads_loses_the_oldest_output);
    tcase_add_test(tests, a_reader_that_never_reads_holds_up_no_pause_reset_or_flush);
    tcase_add_test(tests, a_flush_waits_for_a_slow_reader);
    tcase_add_test(tests, a_pause_does_not_count_against_the_reader);
    tcase_add_test(tests, a_closed_reader_costs_only_the_output);
    tcase_add_loop_test(tests, input_that_has_ended_leaves_the_device_idle, 0, 5);
    tcase_add_test(tests, endless_input_waits_for_the_guest);
    tcase_add_test(tests, the_escape_works_even_if_the_guest_takes_nothing);
    tcase_add_test(tests, the_size_is_announced_after_the_probe_and_on_a_change);
    tcase_add_loop_test(tests, a_file_is_added_to_and_a_fifo_needs_no_reader, 0, 2);
    tcase_add_test(tests, a_socket_keeps_the_latest_output_for_its_next_client);
    tcase_add_test(tests, a_socket_client_that_reads_a_little_counts_as_alive);
    tcase_add_test(tests, a_load_neither_repeats_nor_skips_output);
}
