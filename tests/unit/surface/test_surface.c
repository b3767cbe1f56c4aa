/* What a report says of a configuration, and the comparison of two. */
#include "base/io.h"
#include "base/unix_socket.h"
#include "tests/unit/surface/surface_fixture.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/xattr.h>

/* `path` is keys joined by dots; `expected` is JSON with ' for ". */
static void expect(const json_t *value, const char *path, const char *expected)
{
    AUTO_FREE char *keys = strdup(path);
    char *rest = keys;

    while (rest)
        value = json_object_get(value, strsep(&rest, "."));
    ck_assert_msg(value, "there is no %s", path);

    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    for (char *quote; (quote = strchr(text, '"'));)
        *quote = '\'';
    ck_assert_str_eq(text, expected);
}

static void write_file(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    ck_assert_int_eq(write_full(fd, text, strlen(text)), 0);
}

START_TEST(requests_follow_the_configuration)
{
    AUTO_JSON *report = REPORT("--disk", "a,engine=sync,ops=1", "--disk", "b,ro,engine=sync",
                               "--net", "tap=t", "--net", "passt=p,filter", "--vsock", "v,cid=9");

    expect(report, "devices.block0.requests",
           "['IN','OUT','FLUSH','GET_ID','DISCARD','WRITE_ZEROES']");
    expect(report, "devices.block1.requests", "['IN','FLUSH','GET_ID']");
    expect(report, "devices.block1.refused", "['OUT','DISCARD','WRITE_ZEROES']");
    expect(report, "devices.net0.requests", "['GSO_NONE','GSO_TCPV4','GSO_TCPV6']");
    expect(report, "devices.net0.may_send_to", "['anywhere']");
    expect(report, "devices.net1.requests", "['GSO_NONE']");
    expect(report, "devices.net1.may_send_to", "[]");
    expect(report, "devices.vsock.requests",
           "['REQUEST','RESPONSE','RST','SHUTDOWN','RW','CREDIT_UPDATE','CREDIT_REQUEST']");
}

START_TEST(the_least_guest_has_the_least_surface)
{
    AUTO_JSON *report = REPORT("--console", "off", "--memory", "1M", "--owner-fd", "987");

    expect(report, "devices", "{}");
    expect(report, "jail.directories", "[]");
    expect(report, "union.calls",
           "['epoll_ctl','epoll_pwait','exit_group','futex','ioctl','preadv2','pwritev2',"
           "'unlinkat']");
}

START_TEST(an_api_with_no_allowed_directory_keeps_the_whole_root)
{
    AUTO_JSON *report = REPORT("--api-sock", "api");

    expect(report, "jail.directories", "[{'path':'/','for':'files'}]");
    for_each_item (layer, json_object_get(json_object_get(report, "jail"), "layers"))
        ck_assert_str_ne(json_string_value(layer), "root");
}

START_TEST(nothing_that_is_named_is_touched)
{
    struct error err;
    glob_t left;

    write_file("disk", "data");
    AUTO_CLOSE int disk = open("disk", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int listener = unix_listen("socket", &err);
    ck_assert_int_eq(flock(disk, LOCK_EX), 0);

    json_decref(REPORT("--disk", "disk,engine=sync", "--vsock", "socket", "--net", "passt=socket",
                       "--console", "file=console", "--events", "events", "--api-sock", "api"));
    model_destroy(&model);
    ck_assert_int_eq(accept4(listener, NULL, NULL, SOCK_CLOEXEC), -1);
    ck_assert_int_eq(getxattr("disk", "user.thimble.raw", NULL, 0), -1);
    ck_assert_int_eq(glob("*", 0, NULL, &left), 0);
    ck_assert_uint_eq(left.gl_pathc, 2);
    globfree(&left);
}

START_TEST(a_diff_names_what_came_and_went)
{
    AUTO_JSON *old = REPORT("--net", "passt=p,source=10.0.0.2,allow=public:443");
    AUTO_JSON *new = REPORT("--net", "passt=p,source=10.0.0.2,allow=public");
    json_t *vcpu = json_object_get(json_object_get(new, "threads"), "vcpu0");
    json_t *calls = json_object_get(vcpu, "calls");

    json_object_set_new(json_array_get(calls, 0), "reason", json_string("in other words"));
    json_array_append_new(calls, json_pack("{ss s[{si ss}]}", "name", "ioctl", "arguments", "index",
                                           1, "name", "TIOCSTI"));

    AUTO_JSON *changes = report_diff(old, new);
    expect(changes, "added",
           "['devices.net0.may_send_to: public','threads.vcpu0.calls: ioctl(_, TIOCSTI)']");
    expect(changes, "removed", "['devices.net0.may_send_to: public:443']");
}

START_TEST(the_helpers_are_reported_and_compared)
{
    AUTO_JSON *old = REPORT("--memory", "1M");
    AUTO_JSON *new = json_deep_copy(old);
    json_t *relay = json_object_get(json_object_get(new, "helpers"), "relay");

    expect(old, "helpers.relay.directories", "[]");
    expect(old, "helpers.unpack_archive.layers",
           "['no_capabilities','landlock','limits','seccomp']");
    expect(old, "helpers.unpack_archive.capabilities", "[]");
    expect(old, "helpers.unpack_tree.directories", "[{'name':'the source','for':'reading'}]");
    json_array_append_new(json_object_get(relay, "calls"),
                          json_pack("{ss s[]}", "name", "socket", "arguments"));
    AUTO_JSON *changes = report_diff(old, new);
    expect(changes, "added", "['helpers.relay.calls: socket']");

    /* As the first release wrote it. */
    json_object_del(old, "helpers");
    AUTO_JSON *forwards = report_diff(old, new);
    AUTO_JSON *backwards = report_diff(new, old);
    expect(forwards, "added", "[]");
    expect(backwards, "removed", "[]");
}

START_TEST(the_processes_are_compared_only_if_both_reports_have_them)
{
    AUTO_JSON *new = REPORT("--memory", "1M");
    AUTO_JSON *old = json_deep_copy(new);

    expect(new, "processes.egress.path", "'port 1026'");
    json_object_del(json_object_get(json_object_get(old, "processes"), "egress"), "from");
    AUTO_JSON *changes = report_diff(old, new);
    expect(changes, "added", "['processes.egress.from: vsock']");

    json_object_del(old, "processes");
    AUTO_JSON *forwards = report_diff(old, new);
    AUTO_JSON *backwards = report_diff(new, old);
    expect(forwards, "added", "[]");
    expect(backwards, "removed", "[]");
}

START_TEST(odd_text_stays_text)
{
    AUTO_JSON *old = REPORT("--disk", "\xff,engine=sync");
    AUTO_JSON *new = REPORT("--disk", "a\033[2J\n+ b,engine=sync");

    json_object_set_new(new, "\033]0;", json_true());
    AUTO_JSON *changes = report_diff(old, new);
    expect(changes, "added",
           "['threads.block0.descriptors: disk kind=file most=2 path=a?[2J + b read_only=false',"
           "'?]0;: true']");
    expect(changes, "removed",
           "['threads.block0.descriptors: disk kind=file most=2 path=? read_only=false']");
}

START_TEST(what_is_no_report_is_refused)
{
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"[]", "is no report"},
        {"{\"format\": 2, \"threads\": {}}", "is no report"},
        {"{\"format\": 1, \"format\": 1}", "duplicate"},
    };
    struct error err;

    write_file("report", cases[_i][0]);
    ck_assert_ptr_null(report_load("report", &err));
    assert_contains(err.message, cases[_i][1]);
}

START_TEST(a_report_may_come_from_windows_and_may_not_be_endless)
{
    struct error err;

    write_file("report", "\xef\xbb\xbf{\"format\": 1,\r\n\"threads\": {}}\r\n");
    AUTO_JSON *report = report_load("report", &err);
    expect(report, "threads", "{}");
    ck_assert_ptr_null(report_load("/dev/zero", &err));
    assert_contains(err.message, "limit of 8 MiB");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, requests_follow_the_configuration);
    tcase_add_test(tests, the_least_guest_has_the_least_surface);
    tcase_add_test(tests, an_api_with_no_allowed_directory_keeps_the_whole_root);
    tcase_add_test(tests, nothing_that_is_named_is_touched);
    tcase_add_test(tests, a_diff_names_what_came_and_went);
    tcase_add_test(tests, the_helpers_are_reported_and_compared);
    tcase_add_test(tests, the_processes_are_compared_only_if_both_reports_have_them);
    tcase_add_test(tests, odd_text_stays_text);
    tcase_add_loop_test(tests, what_is_no_report_is_refused, 0, 4);
    tcase_add_test(tests, a_report_may_come_from_windows_and_may_not_be_endless);
}
