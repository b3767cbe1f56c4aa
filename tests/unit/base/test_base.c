#include "base/guest_memory.h"
#include "base/io.h"
#include "base/log.h"
#include "base/state.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

static struct error err;
static uint8_t ram[3 * 4096];
static const struct guest_memory two_regions = {
    ram, sizeof(ram), {{{0}, 8192, 0}, {{4 * GIB}, 4096, 8192}}, 2, 12};

START_TEST(a_range_lies_in_one_region)
{
    ck_assert_ptr_eq(guest_memory_at(&two_regions, GPA(8191), 1), ram + 8191);
    ck_assert_ptr_eq(guest_memory_at(&two_regions, GPA(4 * GIB + 4095), 1), ram + 12287);
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(8191), 2));
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(8192), 1));
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(4 * GIB - 1), 2));
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(4 * GIB + 4096), 1));
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(UINT64_MAX), 2));
    ck_assert_ptr_null(guest_memory_at(&two_regions, GPA(1), UINT64_MAX));
}

START_TEST(a_write_dirties_each_page_that_it_touches)
{
    _Atomic uint64_t dirty = 0;
    struct guest_memory memory = two_regions;

    memory.dirty = &dirty;
    guest_memory_mark_dirty(&memory, ram, 0);
    guest_memory_mark_dirty(&memory, ram + 8191, 2);
    ck_assert_uint_eq(dirty, 6);
}

START_TEST(sizes_and_times_are_read_as_people_write_them)
{
    static const struct {
        int (*parse)(const char *, uint64_t *, struct error *);
        const char *text;
        uint64_t value;
    } cases[] = {
        {parse_size, "128", 128 * MIB},   {parse_size, "12599K", 12599 * KIB},
        {parse_size, "1.5G", 1536 * MIB}, {parse_size, "512mb", 512 * MIB},
        {parse_size, "2GiB", 2 * GIB},    {parse_size, "0.0001k", 1},
        {parse_time, "30", 30000},        {parse_time, "250ms", 250},
        {parse_time, "1.5m", 90000},      {parse_time, "2h", 7200000},
    };
    static const char *const wrong[] = {"",
                                        "-1",
                                        "1,5",
                                        "1.",
                                        "0x10",
                                        "1e3",
                                        "5 apples",
                                        "18446744073709551616",
                                        "999999999999999999999999"};
    uint64_t value;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        ck_assert_int_eq(cases[i].parse(cases[i].text, &value, &err), 0);
        ck_assert_uint_eq(value, cases[i].value);
    }
    for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
        ck_assert_int_eq(parse_size(wrong[i], &value, &err), -1);
        ck_assert_int_eq(parse_time(wrong[i], &value, &err), -1);
        ck_assert_int_eq(parse_number(wrong[i], 0, UINT64_MAX, &value, &err), -1);
    }
}

START_TEST(only_a_dead_socket_is_replaced)
{
    struct stat info;
    int live = unix_listen("socket", &err);

    ck_assert_int_eq(stat("socket", &info), 0);
    ck_assert_uint_eq(info.st_mode & 0777, 0600);
    ck_assert_int_eq(unix_listen("socket", &err), -1);
    assert_contains(err.message, "in use");
    ck_assert_int_eq(accept(live, NULL, NULL), -1); /* Looking did not connect. */

    close(live);
    ck_assert_int_ge(unix_listen("socket", &err), 0);
    close(creat("file", 0600));
    ck_assert_int_eq(unix_listen("file", &err), -1);
    assert_contains(err.message, "not a socket");
}

START_TEST(a_long_socket_path_meets_a_named_limit)
{
    char path[109] = "";

    memset(path, 'a', 108);
    ck_assert_int_eq(unix_listen(path, &err), -1);
    assert_contains(err.message, "the limit is 107");
    ck_assert_int_ge(unix_listen(path + 1, &err), 0);
}

START_TEST(the_log_escapes_controls_and_never_waits)
{
    int ends[2];
    char line[100] = "";

    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    log_set_fd(ends[1]);
    log_warning("%s", "a\nb\033[2J\xc2\x9b é");
    ck_assert_int_gt(read(ends[0], line, sizeof(line) - 1), 0);
    ck_assert_str_eq(line, "thimble-vmm: warning: a\\x0ab\\x1b[2J\\xc2\\x9b é\n");

    while (write(ends[1], "x", 1) == 1)
        continue;
    log_warning("no room");
    ck_assert_uint_eq(log_lost_lines(), 1);
}

START_TEST(a_failed_state_yields_zeros)
{
    struct state state = {(uint8_t[]){0x34, 0x12, 2, 7}, 4, .loading = true};
    uint16_t word;
    uint8_t byte = 1;
    bool flag;

    state_u16(&state, &word);
    ck_assert_uint_eq(word, 0x1234);
    state_bool(&state, &flag);
    state_u8(&state, &byte);
    assert_contains(state.failure, "neither 0 nor 1");
    ck_assert_uint_eq(byte, 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_range_lies_in_one_region);
    tcase_add_test(tests, a_write_dirties_each_page_that_it_touches);
    tcase_add_test(tests, sizes_and_times_are_read_as_people_write_them);
    tcase_add_test(tests, only_a_dead_socket_is_replaced);
    tcase_add_test(tests, a_long_socket_path_meets_a_named_limit);
    tcase_add_test(tests, the_log_escapes_controls_and_never_waits);
    tcase_add_test(tests, a_failed_state_yields_zeros);
}
