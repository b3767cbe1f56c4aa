/* The record under floods, a full disk and a guest's false reports, as the library reads it back.
 */
#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/common/registry.h"
#include "host/keeper/guest_reports.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define FIELDS(text) text, sizeof(text)
/* Large events fill the budgets soon. */
#define PADDING_BYTES 4000

static struct reactor reactor;
static struct event_record record;
static struct activity activity = {&record};
static struct guest_reports reports;
static struct error err;
static json_t *events;

static void begin(int events_fd)
{
    setenv("THIMBLE_STATE_DIR", "state", 1);
    AUTO_CLOSE int registry_fd = registry_open(true, &err);
    ck_assert_int_eq(reactor_open(&reactor, &err), 0);
    record_init(&record, &reactor, events_fd, "box");
    record_keep(&record, registry_fd);
    guest_reports_init(&reports, &reactor, &activity);
    record_line(&record, FIELDS("{\"event\":\"start\"}\n") - 1);
    events = json_array();
}

static void end(void)
{
    activity_close(&activity);
    record_end(&record, &(struct thimble_end){THIMBLE_END_STOPPED});
}

static void flood(const char *event, int count)
{
    static char padding[PADDING_BYTES + 1];

    memset(padding, 'x', PADDING_BYTES);
    for (int i = 0; i < count; i++)
        record_event(&record, event, json_pack("{si ss}", "index", i, "path", padding));
}

static int read_more(thimble_record *reader)
{
    const char *text;
    int result;

    while ((result = thimble_record_read(reader, &text, 0, NULL)) == THIMBLE_RECORD_EVENT)
        json_array_append_new(events, json_loads(text, 0, NULL));
    return result;
}

static void read_stored(void)
{
    thimble_record *reader = thimble_record_open("box", NULL);

    json_array_clear(events);
    ck_assert_int_eq(read_more(reader), THIMBLE_RECORD_END);
    thimble_record_close(reader);
}

static void read_lines(FILE *file)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    json_array_clear(events);
    while (getline(&line, &capacity, file) > 0)
        json_array_append_new(events, json_loads(line, 0, NULL));
    fclose(file);
}

static const char *text_at(size_t index, const char *key)
{
    return json_string_value(json_object_get(json_array_get(events, index), key)) ?: "";
}

static json_int_t number_at(size_t index, const char *key)
{
    return json_integer_value(json_object_get(json_array_get(events, index), key));
}

static json_int_t count_of(const char *event)
{
    json_int_t count = 0;

    for (size_t i = 0; i < json_array_size(events); i++)
        count += strcmp(text_at(i, "event"), event) == 0;
    return count;
}

static json_int_t lost_of(const char *kind)
{
    json_int_t count = 0;

    for (size_t i = 0; i < json_array_size(events); i++)
        count += strcmp(text_at(i, "kind"), kind) == 0 ? number_at(i, "count") : 0;
    return count;
}

static void assert_start_and_end(void)
{
    ck_assert_str_eq(text_at(0, "event"), "start");
    ck_assert_str_eq(text_at(json_array_size(events) - 1, "reason"), "stopped");
}

static uint64_t stored_bytes(void)
{
    AUTO_CLOSE int fd = open_directory(AT_FDCWD, "state/.records/box");
    DIR *listing = list_directory(fd);
    uint64_t total_bytes = 0;
    struct stat info;

    for (const char *name; (name = next_entry(listing));)
        total_bytes += fstatat(fd, name, &info, 0) == 0 ? (uint64_t)info.st_size : 0;
    closedir(listing);
    return total_bytes;
}

static const struct {
    const char *event;
    enum event_kind kind;
} floods[] = {
    {"share_change", EVENTS_SHARES}, {"connection", EVENTS_CONNECTIONS},
    {"command", EVENTS_COMMANDS},    {"wake", EVENTS_LIFE},
    {"unheard_of", EVENTS_OTHER},
};

START_TEST(a_flood_keeps_its_first_and_last_and_pushes_out_no_other_kind)
{
    const struct event_budget *budget = &event_budgets[floods[_i].kind];
    const char *bystander = floods[_i].kind == EVENTS_COMMANDS ? "connection" : "copy";
    int count = (int)(4 * budget->file_bytes / PADDING_BYTES);

    begin(-1);
    flood(floods[_i].event, count / 3);
    record_event(&record, bystander, NULL);
    flood(floods[_i].event, count - count / 3);
    end();

    read_stored();
    assert_start_and_end();
    ck_assert_int_eq(count_of(bystander), 1);
    ck_assert_int_eq(count_of("lost"), 1);
    ck_assert_int_eq(count_of(floods[_i].event) + lost_of(budget->name), count);
    ck_assert_int_eq(number_at(2, "index"), 1);
    ck_assert_int_eq(number_at(json_array_size(events) - 2, "index"), count - count / 3 - 1);
    ck_assert_uint_le(stored_bytes(), 3 * budget->file_bytes + KIB);
}
END_TEST

START_TEST(a_reader_that_keeps_up_gets_every_event_in_order)
{
    begin(-1);
    thimble_record *reader = thimble_record_open("box", NULL);
    for (int i = 0; i < 40; i++) {
        flood("connection", 20);
        record_event(&record, "copy", NULL);
        ck_assert_int_eq(read_more(reader), THIMBLE_RECORD_NONE);
    }
    end();
    ck_assert_int_eq(read_more(reader), THIMBLE_RECORD_END);
    thimble_record_close(reader);

    ck_assert_int_eq(count_of("connection"), 800);
    for (size_t i = 1; i <= 40; i++)
        ck_assert_str_eq(text_at(21 * i, "event"), "copy");
}
END_TEST

START_TEST(a_flood_is_slowed_down_in_the_file_and_counted)
{
    struct stat info;

    begin(creat("events", 0600));
    flood("unheard_of", 1000);
    record_event(&record, "command", NULL);
    end();

    read_lines(fopen("events", "r"));
    assert_start_and_end();
    ck_assert_int_eq(count_of("command"), 1);
    ck_assert_int_eq(count_of("unheard_of") + lost_of("other"), 1000);
    ck_assert(stat("events", &info) == 0 && (uint64_t)info.st_size < 2 * MIB);
}
END_TEST

START_TEST(a_flood_leaves_room_for_commands_in_a_pipe)
{
    int ends[2];

    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    begin(ends[1]);
    flood("share_change", 100);
    flood("command", 2);
    end();

    read_lines(fdopen(ends[0], "r"));
    assert_start_and_end();
    ck_assert_int_eq(count_of("command"), 2);
    ck_assert_int_eq(count_of("share_change") + lost_of("shares"), 100);
}
END_TEST

START_TEST(events_that_the_disk_refuses_are_counted)
{
    struct rlimit before;

    begin(-1);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 * PADDING_BYTES / 2, before.rlim_max});
    flood("command", 10);
    setrlimit(RLIMIT_FSIZE, &before);
    record_event(&record, "command", NULL);
    end();

    read_stored();
    assert_start_and_end();
    ck_assert_int_eq(count_of("command"), 3);
    ck_assert_int_eq(lost_of(""), 8);
}
END_TEST

static void note(uint64_t *number, enum control_type type, const char *fields, size_t size)
{
    struct frame frame = {(enum frame_type)type, fields, (uint32_t)size};

    ck_assert(activity_take_note(&activity, number, &frame));
}

/* Returns the guest's end. */
static int connect_reporter(void)
{
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    guest_reports_add(&reports, pair[0]);
    return pair[1];
}

/* Returns whether it was confirmed. */
static bool report_end(const char *fields, size_t size)
{
    struct frame_header header = wire_header(FRAME_ENDED, (uint32_t)size);
    AUTO_CLOSE int fd = connect_reporter();

    ck_assert_int_eq(write_full(fd, &header, sizeof(header)), 0);
    reactor_turn(&reactor, 0);
    send(fd, fields, size, MSG_NOSIGNAL);
    reactor_turn(&reactor, 0);
    return read(fd, &header, sizeof(header)) > 0 && header.type == FRAME_OK;
}

START_TEST(a_report_may_come_before_the_callers_note_and_may_come_twice)
{
    uint64_t number = 0;

    begin(-1);
    note(&number, CONTROL_NOTE_COMMAND, FIELDS("arg=true\0detach=1\0tag=77"));
    for (int i = 0; i < 2; i++)
        ck_assert(report_end(FIELDS("id=4\0tag=77\0status=3\0serial=1")));
    note(&number, CONTROL_NOTE_DETACHED, FIELDS("id=4"));
    activity_take_leave(&activity, number);
    end();

    read_stored();
    ck_assert_uint_eq(json_array_size(events), 5);
    ck_assert_str_eq(text_at(2, "event"), "command_detached");
    ck_assert(number_at(3, "number") == 1 && number_at(3, "command_id") == 4);
    ck_assert_int_eq(number_at(3, "status"), 3);
}
END_TEST

START_TEST(false_reports_end_no_command_and_idle_connections_block_none)
{
    static const char too_long[DETACHED_REPORT_MAX_BYTES + 1] = "id=1";
    uint64_t number = 0;

    begin(-1);
    note(&number, CONTROL_NOTE_COMMAND, FIELDS("arg=serve\0detach=1\0tag=77"));
    note(&number, CONTROL_NOTE_DETACHED, FIELDS("id=1"));
    activity_take_leave(&activity, number);
    for (int i = 0; i < 2 * REPORT_CONNECTIONS_MAX; i++)
        connect_reporter();
    ck_assert(!report_end(too_long, sizeof(too_long)));
    ck_assert(report_end(FIELDS("id=1\0tag=78\0status=0")));
    ck_assert_uint_eq(record.store.kinds[EVENTS_COMMANDS].count, 2);
    end();

    read_stored();
    ck_assert(number_at(3, "command_id") == 1 && number_at(3, "number") == 0);
    ck_assert_str_eq(text_at(4, "outcome"), "guest_ended");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_flood_keeps_its_first_and_last_and_pushes_out_no_other_kind, 0,
                        ARRAY_SIZE(floods));
    tcase_add_test(tests, a_reader_that_keeps_up_gets_every_event_in_order);
    tcase_add_test(tests, a_flood_is_slowed_down_in_the_file_and_counted);
    tcase_add_test(tests, a_flood_leaves_room_for_commands_in_a_pipe);
    tcase_add_test(tests, events_that_the_disk_refuses_are_counted);
    tcase_add_test(tests, a_report_may_come_before_the_callers_note_and_may_come_twice);
    tcase_add_test(tests, false_reports_end_no_command_and_idle_connections_block_none);
}
