/* The parts of the keeper that need no guest: manifests, the link's rules, and forwarded bytes. */
#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/manifest.h"
#include "host/keeper/monitor_process.h"
#include "host/relay/splice.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

static struct reactor reactor;
static struct splices splices = {&reactor};
static struct manifest manifest;
static struct error err;

/* As the first release wrote it. Every later one must read it. */
static const char format_1[] =
    "{\"format\": 1, \"release\": \"0.1.0\", \"diff\": false, \"cpus\": 2,"
    " \"memory_bytes\": 5368709120, \"link\": \"user\", \"disks\": ["
    "{\"role\": \"root\", \"read_only\": true, \"size_bytes\": 4096},"
    "{\"role\": \"data\", \"read_only\": false, \"size_bytes\": 0},"
    "{\"role\": \"scratch\", \"read_only\": false, \"size_bytes\": 16777216}]}";

START_TEST(a_manifest_of_format_1_is_read_and_written)
{
    ck_assert_int_eq(manifest_parse(format_1, strlen(format_1), &manifest, &err), 0);
    AUTO_FREE char *again = manifest_format(&manifest);
    manifest = (struct manifest){.diff = true};
    ck_assert_int_eq(manifest_parse(again, strlen(again), &manifest, &err), 0);
    ck_assert(!manifest.diff && manifest.cpus == 2 && manifest.link == LINK_USER);
    ck_assert_uint_eq(manifest.memory_bytes, 5 * GIB);
    ck_assert_uint_eq(manifest.disks.count, 3);
    ck_assert(manifest.disks.items[0].read_only && !manifest.disks.items[1].read_only);
    ck_assert_uint_eq(disks_scratch_bytes(&manifest.disks), 16 * MIB);
}
END_TEST

static const char *const damage[][3] = {
    {"\"format\": 1", "\"format\": 2", "use a later Thimble"},
    {"\"cpus\": 2", "\"cpus\": 0", "damaged"},
    {"\"user\"", "\"wifi\"", "damaged"},
    {"\"root\"", "\"data\"", "a disk's role"},
    {"\"data\"", "\"scratch\"", "a disk's role"},
    {"4096", "-1", "role or size"},
    {"\"diff\": false,", "", "diff"},
    {"]}", "", "damaged"},
};

START_TEST(a_damaged_manifest_is_refused)
{
    const char *place = strstr(format_1, damage[_i][0]);
    char text[2 * sizeof(format_1)];

    snprintf(text, sizeof(text), "%.*s%s%s", (int)(place - format_1), format_1, damage[_i][1],
             place + strlen(damage[_i][0]));
    ck_assert_int_eq(manifest_parse(text, strlen(text), &manifest, &err), -1);
    assert_contains(err.message, damage[_i][2]);
}
END_TEST

/* What follows the guest's own addresses in the monitor's --net. */
static void assert_rules(const char *rule, const char *dns, const char *expected)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};
    struct settings settings = {.allow = {&rule, rule != NULL}, .dns = {&dns, dns != NULL}};
    struct link_plan link = {0};

    ck_assert_int_eq(link_plan_make(&link, &settings, LINK_USER, &err), 0);
    link_add_monitor_arguments(&link, &settings, &arguments);

    const char *flag = arguments.items[1], *rules = strstr(flag, ",allow=");
    assert_contains(flag, ",filter,source=100.");
    ck_assert_str_eq(rules ? rules : "", expected);
}

START_TEST(names_resolve_only_where_that_is_asked_for)
{
    assert_rules(NULL, NULL, "");
    assert_rules("10.0.0.0/8", NULL, ",allow=10.0.0.0/8");
    assert_rules("public:443", NULL, ",allow=public:443,allow=100.64.0.1:53");
    assert_rules("public", "fd00::53", ",allow=public,allow=[fd00::53]:53");
}
END_TEST

START_TEST(messages_name_disks_as_the_user_did)
{
    struct disks disks = {.count = 1, .items = {{.name = (char[]){"/a/long/name.img"}}}};
    char message[64], named[40];

    snprintf(message, sizeof(message), "disk %s is in use", fd_path(MONITOR_FD_DISKS).text);
    disks_name_in_message(&disks, message, named, sizeof(named));
    ck_assert_str_eq(named, "disk /a/long/name.img is in use");
    disks_name_in_message(&disks, message, named, 10);
    ck_assert_str_eq(named, "disk /a/l");
}
END_TEST

/* A handler that spins would never let this return. */
static void settle(void)
{
    while (reactor_turn(&reactor, 0))
        ;
}

START_TEST(a_console_flood_is_cut_off)
{
    static char flood[TAIL_BYTES / 2];
    static struct guest_plan plan = {.settings.console = "console"};
    static struct monitor_process process;

    /* First, so that nothing opened later has the keeper's number. */
    ck_assert_int_eq(dup2(creat("console", 0600), KEEPER_FD_CONSOLE), KEEPER_FD_CONSOLE);
    ck_assert_int_eq(reactor_open(&reactor, &err), 0);
    monitor_process_init(&process, &reactor, NULL, NULL, &plan, NULL);
    int pipe_fd = tail_open(&process.console, &err);
    for (size_t sent = 0; sent < 9 * MIB; sent += sizeof(flood)) {
        if (write_full(pipe_fd, flood, sizeof(flood)) == 0)
            settle();
    }
    ck_assert_int_eq(lseek(KEEPER_FD_CONSOLE, 0, SEEK_END), 8 * MIB);
}
END_TEST

static int host_fd, guest_fd;

static void open_splice(void)
{
    int host[2], guest[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, host), 0);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, guest), 0);
    ck_assert_int_eq(reactor_open(&reactor, &err), 0);
    splice_start(&splices, host[1], guest[1], true);
    host_fd = host[0];
    guest_fd = guest[0];
}

static const char accepted[] = "OK 5\n\1\2\0\0\0\0\0\0";

START_TEST(a_splice_drops_the_answer_and_passes_half_closes)
{
    char text[16] = "";

    open_splice();
    ck_assert(write_full(host_fd, "ask", 3) == 0 && shutdown(host_fd, SHUT_WR) == 0);
    for (size_t i = 0; i < sizeof(accepted) - 1; i++) {
        ck_assert_int_eq(write_full(guest_fd, &accepted[i], 1), 0);
        settle();
    }
    ck_assert_int_eq(read_full(guest_fd, text, sizeof(text)), 3);
    ck_assert(write_full(guest_fd, "reply", 5) == 0 && close(guest_fd) == 0);
    settle();
    ck_assert_int_eq(read_full(host_fd, text, sizeof(text)), 5);
    ck_assert_str_eq(text, "reply");
    ck_assert_uint_eq(splices.counts.finished, 1);
}
END_TEST

START_TEST(a_slow_reader_gets_all_that_a_closed_guest_sent)
{
    static char chunk[4096];
    size_t sent = 0, received = 0;
    ssize_t length;

    open_splice();
    ck_assert_int_eq(write_full(guest_fd, accepted, sizeof(accepted) - 1), 0);
    for (; (length = write(guest_fd, chunk, sizeof(chunk))) > 0; settle())
        sent += (size_t)length;
    close(guest_fd);
    for (settle(); (length = read(host_fd, chunk, sizeof(chunk))) > 0; settle())
        received += (size_t)length;
    ck_assert_int_eq(length, 0);
    ck_assert_uint_eq(received, sent);
    close(host_fd);
    settle();
    ck_assert_uint_eq(splices.counts.finished, 1);
}
END_TEST

START_TEST(a_refused_connection_is_closed_with_no_bytes)
{
    static const char refused[] = "OK 5\n\1\3\0\0\0\0\0\0";
    char byte;

    open_splice();
    ck_assert_int_eq(write_full(guest_fd, refused, sizeof(refused) - 1), 0);
    settle();
    ck_assert_int_eq(read(host_fd, &byte, 1), 0);
    ck_assert_uint_eq(splices.counts.finished, 1);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_manifest_of_format_1_is_read_and_written);
    tcase_add_loop_test(tests, a_damaged_manifest_is_refused, 0, ARRAY_SIZE(damage));
    tcase_add_test(tests, names_resolve_only_where_that_is_asked_for);
    tcase_add_test(tests, messages_name_disks_as_the_user_did);
    tcase_add_test(tests, a_console_flood_is_cut_off);
    tcase_add_test(tests, a_splice_drops_the_answer_and_passes_half_closes);
    tcase_add_test(tests, a_slow_reader_gets_all_that_a_closed_guest_sent);
    tcase_add_test(tests, a_refused_connection_is_closed_with_no_bytes);
}
