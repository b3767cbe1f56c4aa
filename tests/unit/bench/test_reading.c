/* What `thimble bench` makes of a guest's output and of the host's files. */
#include "tests/unit/unit.h"
#include "tools/bench/guest_log.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/usage.h"

static const char output[] =
    "#up\r\nd\r\n#cmdline quiet a=\"b c\"\r\n#ok\r\n"
    "#log 90 initcall stray+0x0/0x9 returned 0 after 0 usecs\r\n"
    "#log 100 calling  0xffffffff81000010 @ 1\r\n"
    "#log 350 initcall 0xffffffff81000010 returned 0 after 0 usecs\r\n"
    "#log 400 calling  inet_init+0x0/0x2f0 @ 1\r\n"
    "#log 1900 initcall inet_init+0x0/0x2f0 returned 0 after 4000 usecs\r\n"
    "#log 2000 calling  0xffffffff81000020 @ 1\r\n"
    "#log 2001 initcall 0xffffffff81000020 returned 0 after 0 usecs\r\n"
    "#log 3000 Run /init as init process\r\n"
    "#log 4000 thimble-bench: mark\r\n"
    "#log 5000 thimble-bench: mark\r\n"
    "#log 6000 calling  never_returns";

static FILE *open_text(const char *text)
{
    return fmemopen((void *)text, strlen(text), "r");
}

static void assert_json(json_t *value, const char *expected)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(10));

    ck_assert_pstr_eq(text, expected);
    json_decref(value);
}

START_TEST(values_and_times_are_found)
{
    char value[32];
    uint64_t time_ns;

    guest_log_value(output, INIT_CMDLINE, value, sizeof(value));
    ck_assert_str_eq(value, "quiet a=\"b c\"");
    guest_log_value(output, INIT_RELEASE, value, sizeof(value));
    ck_assert_str_eq(value, "");
    ck_assert(guest_log_time(output, INIT_MARK_TEXT, 1, &time_ns));
    ck_assert_uint_eq(time_ns, 5000000);
    ck_assert(!guest_log_time(output, INIT_MARK_TEXT, 2, &time_ns));
}
END_TEST

START_TEST(initcalls_are_ranked_by_the_logs_clock_and_named)
{
    FILE *symbols = open_text("ffffffff81000010 t ext4_init_fs\n"
                              "ffffffff81000010 D not_a_function\n\nnonsense\n");

    assert_json(guest_log_initcalls(output, symbols),
                "[{\"name\":\"inet_init\",\"ms\":1.5},{\"name\":\"ext4_init_fs\",\"ms\":0.25},"
                "{\"name\":\"0xffffffff81000020\",\"ms\":0.001}]");
    fclose(symbols);
}
END_TEST

START_TEST(output_may_be_cut_anywhere)
{
    size_t count = 0;

    for (size_t length = 0; length < sizeof(output); length++) {
        AUTO_FREE char *cut = strndup(output, length);
        json_auto_t *calls = guest_log_initcalls(cut, NULL);

        ck_assert_uint_ge(json_array_size(calls), count);
        count = json_array_size(calls);
    }
    ck_assert_uint_eq(count, 3);
}
END_TEST

static json_t *memory_without(uint64_t guest_bytes)
{
    FILE *smaps =
        open_text("00400000-00500000 r-xp 00000000 00:01 5 /bin/monitor\n"
                  "Rss: 700 kB\nAnonymous: 4 kB\nAnonHugePages: 2048 kB\n"
                  "00500000-00600000 rw-p 00000000 00:00 0\nRss: 40 kB\nAnonymous: 40 kB\n"
                  "7f0000000000-7f0000200000 rw-p 00000000 00:00 0\n"
                  "Rss: 2048 kB\nAnonymous: 2048 kB\n"
                  "7f0000200000-7f0000800000 rw-p 00000000 00:01 9 /vmlinux\n"
                  "Rss: 5000 kB\nAnonymous: 300 kB\n"
                  "7f0000800000-7f0000801000 rw-p 00000000 00:00 0\n"
                  "Rss: 4 kB\nAnonymous: 4 kB\n");
    json_t *memory = usage_memory_from(smaps, guest_bytes);

    fclose(smaps);
    return memory;
}

START_TEST(the_guests_memory_is_left_out_even_in_parts_or_there_is_no_figure)
{
    assert_json(memory_without(8 * MIB), "{\"private_kib\":48,\"resident_kib\":744}");
    ck_assert_ptr_null(memory_without(16 * MIB));
}
END_TEST

START_TEST(a_peer_gets_thimbles_arguments_but_for_those_of_its_machine)
{
    static struct bench_case thimble = {
        .cmdline = "panic=-1 reboot=p noreplace-smp console=hvc0 quiet 8250.nr_uarts=0 mine=1"};
    static struct bench_case peer = {.relative = &thimble};
    static struct launch launch = {&peer};
    char cmdline[CMDLINE_BYTES];

    peer_cmdline(&launch, "console=ttyS0", cmdline);
    ck_assert_str_eq(cmdline, "console=ttyS0 noreplace-smp quiet mine=1");
    memset(thimble.cmdline, 'x', sizeof(thimble.cmdline) - 1);
    peer_cmdline(&launch, "console=ttyS0", cmdline);
    ck_assert_uint_eq(strlen(cmdline), CMDLINE_BYTES - 1);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, values_and_times_are_found);
    tcase_add_test(tests, initcalls_are_ranked_by_the_logs_clock_and_named);
    tcase_add_test(tests, output_may_be_cut_anywhere);
    tcase_add_test(tests, the_guests_memory_is_left_out_even_in_parts_or_there_is_no_figure);
    tcase_add_test(tests, a_peer_gets_thimbles_arguments_but_for_those_of_its_machine);
}
