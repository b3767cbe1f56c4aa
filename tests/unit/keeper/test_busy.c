/* The real keeper, held up by a scripted monitor: it goes on serving, and loses nothing. */
#include "base/io.h"
#include "base/unix_socket.h"
#include "tests/unit/keeper/scripted_host.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define FORWARD "forward", "host:./socket=guest:7"

static thimble_guest *box;
static struct error err;

static void close_box(void)
{
    thimble_close(box);
    host_close();
}

#define start(...)                                                                                 \
    do {                                                                                           \
        thimble_close(box);                                                                        \
        box = BOX(__VA_ARGS__);                                                                    \
        ck_assert_msg(box != NULL, "%s", error.message);                                           \
    } while (0)

static void make_disk(void)
{
    AUTO_CLOSE int fd = creat("disk", 0600);

    ck_assert_int_eq(ftruncate(fd, 4096), 0);
}

static uint64_t number_in(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);
    uint64_t number = UINT64_MAX;

    read_full(fd, &number, sizeof(number));
    return number;
}

/* Starts a guest whose import waits for the returned pipe. *starter exits with the error's code. */
static int start_import(pid_t *starter)
{
    ck_assert_int_eq(mkfifo("archive", 0600), 0);
    *starter = fork();
    if (*starter == 0)
        _exit(BOX("rootfs", "archive") ? 0 : error.code);

    int fd = open("archive", O_WRONLY), unread_bytes;
    ck_assert_int_eq(write_full(fd, "x", 1), 0);
    AWAIT(ioctl(fd, FIONREAD, &unread_bytes) == 0 && unread_bytes == 0);
    return fd;
}

START_TEST(an_import_holds_up_no_request)
{
    pid_t starter;
    __attribute__((unused)) AUTO_CLOSE int archive_fd = start_import(&starter);

    ck_assert_str_eq(box_state(), "busy");
    box = thimble_open("box", &error);
    ck_assert_int_eq(box_count(box, "count", "10ms"), -124);
    assert_ok(thimble_stop(box, &error));
    ck_assert_int_eq(in_background_end(starter), THIMBLE_ERROR_ENDED);
    assert_nothing_is_left();
}
END_TEST

START_TEST(an_import_ends_with_a_killed_keeper)
{
    pid_t starter;
    __attribute__((unused)) AUTO_CLOSE int archive_fd = start_import(&starter);

    kill(box_pid("keeper_pid"), SIGKILL);
    ck_assert_int_eq(in_background_end(starter), THIMBLE_ERROR_HOST);
    assert_nothing_is_left();
}
END_TEST

static const char *const save_points[] = {"pause", "save", "resume"};

static pid_t hold_a_snapshot(const char *point)
{
    char order[32];

    snprintf(order, sizeof(order), "hold-%s", point);
    script_add(order);

    pid_t saver = in_background(save_to_snap);
    script_await(point);
    return saver;
}

START_TEST(a_snapshot_holds_up_no_request)
{
    start("memory", "1M");
    ck_assert_int_eq(box_count(box, "count", NULL), 1);
    assert_ok(save_to_snap(box, &error));
    ck_assert_int_eq(box_count(box, "count", NULL), 2);

    pid_t saver = hold_a_snapshot(save_points[_i]);
    ck_assert_str_eq(box_state(), "busy");
    ck_assert_int_gt(box_pid("monitor_pid"), 0);
    ck_assert_int_eq(box_count(box, "count", "10ms"), -124);
    assert_ok(thimble_stop(box, &error));
    ck_assert_int_eq(in_background_end(saver), THIMBLE_ERROR_ENDED);
    assert_nothing_is_left();
    ck_assert_uint_eq(number_in("snap/state"), 1);
}
END_TEST

START_TEST(a_stop_during_a_snapshot_still_writes_the_disks_out)
{
    char order[32];

    make_disk();
    start("memory", "1M", "disk", "disk");
    ck_assert_int_eq(box_count(box, "count", NULL), 1);

    pid_t saver = hold_a_snapshot(save_points[_i]), stopper = in_background(thimble_stop);
    ck_assert_int_eq(in_background_end(saver), THIMBLE_ERROR_ENDED);
    snprintf(order, sizeof(order), "hold-%s", save_points[_i]);
    script_remove(order);
    ck_assert_int_eq(in_background_end(stopper), 0);
    ck_assert_uint_eq(number_in("disk"), 1);
}
END_TEST

/* A limit that passes before the monitor is held proves nothing: then a longer one is tried. */
START_TEST(the_lifetime_ends_during_a_snapshot)
{
    static const char *const limits[] = {"200ms", "3s", "60s"};
    struct thimble_end end = {0};

    script_add("hold-save");
    for (size_t i = 0; i < ARRAY_SIZE(limits) && access("state/script/at-save", F_OK) < 0; i++) {
        thimble_close(box);
        box = BOX("memory", "1M", "timeout", limits[i]);
        ck_assert(!box || save_to_snap(box, &error) < 0);
        ck_assert_int_eq(error.code, THIMBLE_ERROR_TIMEOUT);
        assert_nothing_is_left();
    }
    script_await("save");
    assert_ok(thimble_last_end("box", &end, &error));
    ck_assert_int_eq(end.reason, THIMBLE_END_TIMEOUT);
}
END_TEST

static void assert_echoes(int fd)
{
    char byte = 0;

    ck_assert(write_full(fd, "x", 1) == 0 && read_full(fd, &byte, 1) == 1 && byte == 'x');
}

START_TEST(a_connection_wakes_a_guest_and_keeps_it_awake)
{
    start("memory", "1M", FORWARD);
    assert_ok(thimble_sleep(box, &error));

    int fd = unix_connect("socket", &err);
    assert_echoes(fd);
    ck_assert_int_eq(thimble_sleep(box, &error), -1);
    ck_assert_int_eq(error.code, THIMBLE_ERROR_BUSY);
    assert_ok(save_to_snap(box, &error));
    assert_echoes(fd);
    close(fd);
    AWAIT(thimble_sleep(box, &error) == 0);

    script_add("fail-start");
    AUTO_CLOSE int refused_fd = unix_connect("socket", &err);
    ck_assert_int_eq(read_full(refused_fd, &(char){0}, 1), 0);
    ck_assert_str_eq(box_state(), "asleep");
}
END_TEST

START_TEST(a_closed_connection_lets_a_paused_guest_sleep)
{
    start("memory", "1M", FORWARD);
    int open_fd = unix_connect("socket", &err);
    assert_echoes(open_fd);
    assert_ok(thimble_pause(box, &error));
    close(unix_connect("socket", &err));
    ck_assert_int_eq(thimble_sleep(box, &error), -1);
    close(open_fd);
    AWAIT(thimble_sleep(box, &error) == 0);
    ck_assert_str_eq(box_state(), "asleep");
}
END_TEST

static pid_t start_in_background(const char *name)
{
    pid_t pid = fork();

    if (pid == 0) {
        thimble_guest *guest = BOX("name", name, "disk", "disk");

        _exit(guest && thimble_stop(guest, &error) == 0 ? 0 : error.code);
    }
    return pid;
}

START_TEST(a_monitor_that_outlives_its_keeper_is_listed_and_waited_for)
{
    make_disk();
    start("memory", "1M", "disk", "disk");
    pid_t keeper = box_pid("keeper_pid"), saver = hold_a_snapshot("save");
    kill(keeper, SIGKILL);
    ck_assert_int_eq(in_background_end(saver), THIMBLE_ERROR_ENDED);
    ck_assert_int_eq(thimble_stop(box, &error), -1);
    assert_contains(error.message, "were not written out");
    ck_assert_str_eq(box_state(), "busy");

    pid_t other_name = start_in_background("other");
    AWAIT(access("state/other.guest/control", F_OK) == 0);
    script_remove("hold-save");
    ck_assert_int_eq(in_background_end(other_name), 0);
}
END_TEST

START_TEST(a_name_is_free_once_its_orphan_has_ended)
{
    make_disk();
    start("memory", "1M", "disk", "disk");
    script_add("hold-exit");
    kill(box_pid("keeper_pid"), SIGKILL);
    script_await("exit");

    pid_t starter = start_in_background("box");
    ck_assert_str_eq(box_state(), "busy");
    script_remove("hold-exit");
    ck_assert_int_eq(in_background_end(starter), 0);
}
END_TEST

START_TEST(a_start_among_many_guests_does_not_look_at_them_all)
{
    char name[64];

    for (int i = 0; i < 100; i++) {
        snprintf(name, sizeof(name), STATE_DIRECTORY "/%d", i);
        ck_assert_int_eq(mkdir(name, 0700), 0);
    }
    for (size_t round = 0; round < 2; round++) {
        ck_assert_int_eq(mkdir(STATE_DIRECTORY "/dead.guest", 0700), 0);
        start("memory", "1M");
        assert_ok(thimble_stop(box, &error));
        ck_assert_uint_eq(count_entries(STATE_DIRECTORY, "dead.guest"), round);
    }
}
END_TEST

static const struct {
    const char *order, *message;
    int code;
} bad_starts[] = {
    {"fail-start", "the script says no", THIMBLE_ERROR_ENDED},
    {"die-start", "the guest's monitor ended by a signal: Killed", THIMBLE_ERROR_ENDED},
    {"die-boot", "the guest's monitor ended by a signal: Killed", THIMBLE_ERROR_ENDED},
    {"fail-refresh", "the script says no", THIMBLE_ERROR_GUEST},
};

START_TEST(a_failed_start_says_why_and_leaves_nothing)
{
    script_add(bad_starts[_i].order);
    ck_assert_ptr_null(BOX("memory", "1M", FORWARD));
    ck_assert_str_eq(error.message, bad_starts[_i].message);
    ck_assert_int_eq(error.code, bad_starts[_i].code);
    ck_assert_uint_eq(count_entries(STATE_DIRECTORY, ".guest") + count_entries(".", "socket"), 0);
}
END_TEST

static const char *const bad_stops[][2] = {
    {"fail-shutdown", "/disk were lost: No space left on device"},
    {"die-shutdown", "ended without writing out its disks"},
};

START_TEST(a_stop_that_loses_writes_fails)
{
    make_disk();
    start("disk", "disk");
    script_add(bad_stops[_i][0]);
    ck_assert_int_eq(thimble_stop(box, &error), -1);
    assert_contains(error.message, bad_stops[_i][1]);
}
END_TEST

START_TEST(a_failed_save_leaves_the_guest_running)
{
    start("memory", "1M");
    script_add("fail-save");
    ck_assert_int_eq(save_to_snap(box, &error), -1);
    ck_assert_uint_eq(count_entries(".", ".thimble-") + count_entries(".", "snap"), 0);
    ck_assert_int_eq(thimble_sleep(box, &error), -1);
    ck_assert_str_eq(error.message, "guest box stays awake: the script says no");
    ck_assert_int_eq(box_count(box, "count", NULL), 1);
}
END_TEST

START_TEST(the_library_tells_which_port_was_picked)
{
    start("publish", "7");

    int port = thimble_host_port(box, 7, &error);
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(port);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    ck_assert_int_eq(thimble_host_port(box, 8, &error), -1);
    assert_contains(error.message, "does not publish port 8");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, host_open, close_box);
    tcase_add_test(tests, an_import_holds_up_no_request);
    tcase_add_test(tests, an_import_ends_with_a_killed_keeper);
    tcase_add_loop_test(tests, a_snapshot_holds_up_no_request, 0, ARRAY_SIZE(save_points));
    tcase_add_loop_test(tests, a_stop_during_a_snapshot_still_writes_the_disks_out, 0,
                        ARRAY_SIZE(save_points));
    tcase_add_test(tests, the_lifetime_ends_during_a_snapshot);
    tcase_add_test(tests, a_connection_wakes_a_guest_and_keeps_it_awake);
    tcase_add_test(tests, the_library_tells_which_port_was_picked);
    tcase_add_test(tests, a_closed_connection_lets_a_paused_guest_sleep);
    tcase_add_test(tests, a_monitor_that_outlives_its_keeper_is_listed_and_waited_for);
    tcase_add_test(tests, a_name_is_free_once_its_orphan_has_ended);
    tcase_add_test(tests, a_start_among_many_guests_does_not_look_at_them_all);
    tcase_add_loop_test(tests, a_failed_start_says_why_and_leaves_nothing, 0,
                        ARRAY_SIZE(bad_starts));
    tcase_add_loop_test(tests, a_stop_that_loses_writes_fails, 0, ARRAY_SIZE(bad_stops));
    tcase_add_test(tests, a_failed_save_leaves_the_guest_running);
}
