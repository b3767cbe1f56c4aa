/* Traces that record-sample has just made, through the player and through `thimble replay`. */
#include "base/io.h"
#include "tests/unit/unit.h"
#include "tools/trace/replay/player.h"
#include "tools/trace/writer.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FAULT "a descriptor's index lies outside its table"

static const struct sample {
    const char *name;
    enum record_type own[8]; /* What it is there to show. */
} samples[] = {
    {"ring-disk", {RECORD_SUBMIT, RECORD_COMPLETION, RECORD_PASSED, RECORD_SWAP, RECORD_LIMIT}},
    {"sync-disk", {RECORD_PREADV, RECORD_PWRITEV, RECORD_SYNC, RECORD_FALLOCATE, RECORD_SWAP}},
    {"net", {RECORD_ADDRESSES, RECORD_SENT, RECORD_READV, RECORD_LIMIT, RECORD_CLOCK}},
    {"vsock", {RECORD_LOAD, RECORD_CONNECT, RECORD_ACCEPT, RECORD_SHUTDOWN, RECORD_CLOSE}},
    {"console", {RECORD_RESIZE, RECORD_ACCEPT, RECORD_SENT, RECORD_RECEIVED}},
};

static uint8_t data[64 * KIB];
static size_t size_bytes;
static struct trace trace;
static struct error err;
static char output[256 * KIB];

/* Returns the status, and leaves both streams in `output`. */
static PRINTF_LIKE(1) int shell(const char *format, ...)
{
    char command[1024];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(command, sizeof(command), format, arguments);
    va_end(arguments);
    snprintf(command + length, sizeof(command) - length, " 2>&1");

    FILE *pipe = popen(command, "r"); /* NOLINT(cert-env33-c): the commands are this file's. */
    output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
    int status = pclose(pipe);
    return WEXITSTATUS(status);
}

static void load(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);

    size_bytes = read_full(fd, data, sizeof(data));
    ck_assert_msg(trace_open(&trace, data, size_bytes, false, UINT64_MAX, &err) == 0, "%s",
                  err.message);
}

static void store(const char *path, size_t length)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    ck_assert_int_eq(write_full(fd, data, length), 0);
}

/* The back ends are gone by the time that the trace is used. */
static void record(const char *name)
{
    ck_assert_msg(shell("(mkdir live && cd live && '%s' %s ../trace && rm -r ../live)",
                        RECORD_SAMPLE, name) == 0,
                  "%s", output);
    load("trace");
}

static struct trace_cursor find(enum record_type type)
{
    struct trace_cursor cursor = trace_cursor(&trace, EVERY_DEVICE);

    while (cursor_next(&cursor) && cursor.record.type != type)
        continue;
    ck_assert_int_eq(cursor.record.type, type);
    return cursor;
}

/* Writes the trace anew, with one record changed. */
static void store_changed(const char *path, uint64_t index, const struct record *changed)
{
    static struct writer writer;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    writer_start(&writer, fd, UINT64_MAX);
    for (struct trace_cursor cursor = trace_cursor(&trace, EVERY_DEVICE); cursor_next(&cursor);)
        writer_add(&writer, cursor.index == index ? changed : &cursor.record);
    writer_end(&writer, TRACE_EXITED, 0);
}

START_TEST(a_trace_replays_to_the_same_outputs_and_the_same_fault)
{
    struct play play;
    uint64_t played = 0;

    record(samples[_i].name);
    play_device(&play, &trace, 0);
    ck_assert_int_eq(play.outcome, PLAY_SAME);
    for (enum record_type type = 0; type < RECORD_TYPES; type++)
        played += play.counts[type];
    ck_assert_uint_eq(played, trace.record_count);
    for (const enum record_type *type = samples[_i].own; *type; type++)
        ck_assert_msg(play.counts[*type] > 0, "no %s", record_kinds[*type].name);
    ck_assert_uint_gt(play.counts[RECORD_RESUME], 0);
    ck_assert_uint_eq(play.fault_count, 1);
    ck_assert_str_eq(play.faults[0].reason, FAULT);
    ck_assert_uint_eq(play.faults[0].first_index, find(RECORD_FAULT).index);

    ck_assert_int_eq(shell("'%s' trace && ls", REPLAY), 0);
    assert_contains(output, "(1 in all): " FAULT "\nEvery output is as it was recorded.\ntrace\n");
    ck_assert_str_eq(strrchr(output, '.'), ".\ntrace\n");
}

static void assert_change_diverges(const struct trace_cursor *cursor, uint8_t *byte)
{
    struct play play;

    *byte ^= 2;
    play_device(&play, &trace, 0);
    *byte ^= 2;
    ck_assert_msg(play.outcome == PLAY_DIVERGED && play.last.index == cursor->index,
                  "a changed %s went unseen", record_kinds[cursor->record.type].name);
    play_free(&play);
}

/* The last byte of every output, the first value of every call, and every register that is read. */
START_TEST(each_changed_output_is_the_first_divergence)
{
    record(samples[_i].name);
    for (struct trace_cursor cursor = trace_cursor(&trace, 0); cursor_next(&cursor);) {
        const struct record_kind *kind = &record_kinds[cursor.record.type];

        if (kind->outputs > 0)
            assert_change_diverges(&cursor, &data[cursor.at + 2]);
        if (kind->bytes == BYTES_OUTPUT || cursor.record.type == RECORD_READ)
            assert_change_diverges(&cursor, &data[cursor.next - 1]);
    }
}

START_TEST(a_changed_input_shows_in_the_output_that_follows_from_it)
{
    record("console");
    uint8_t *text = memmem(data, size_bytes, "hello", strlen("hello"));
    ck_assert_ptr_nonnull(text);
    /* The chain's preview comes first, and then the fetch. */
    text = memmem(text + 1, data + size_bytes - text - 1, "hello", strlen("hello"));
    text[1] = 'a';
    store("edited", size_bytes);

    ck_assert_int_eq(shell("'%s' edited", REPLAY), 125);
    assert_contains(output, "its checksum is wrong");
    ck_assert_int_eq(shell("'%s' --salvage edited", REPLAY), 1);
    assert_contains(output, "  recorded: sent [14] from byte 1: \"ello, \\\"host\\\"\\n\"\n"
                            "  replayed: sent [14] from byte 1: \"allo, \\\"host\\\"\\n\"\n");
}

START_TEST(every_cut_and_every_changed_byte_is_refused)
{
    record("console");
    for (size_t at = 0; at < size_bytes; at++) {
        ck_assert_int_lt(trace_open(&trace, data, at, false, UINT64_MAX, &err), 0);
        assert_contains(err.message, at < TRACE_HEADER_BYTES ? "not a trace" : "cut short");
        data[at] ^= 1 << at % 8;
        ck_assert_int_lt(trace_open(&trace, data, size_bytes, false, UINT64_MAX, &err), 0);
        data[at] ^= 1 << at % 8;
    }
}

START_TEST(a_trace_that_ends_anywhere_replays_as_far_as_it_goes)
{
    record(samples[_i].name);
    for (uint64_t last = trace.record_count; last > 0; last--) {
        struct play play;

        ck_assert_int_eq(trace_open(&trace, data, size_bytes, true, last, &err), 0);
        play_device(&play, &trace, 0);
        ck_assert_int_eq(play.outcome, PLAY_SAME);
        ck_assert_uint_eq(play.last.index, last);
    }
}

START_TEST(an_answer_that_no_host_gives_is_damage)
{
    static const struct {
        const char *sample;
        enum record_type type;
        unsigned value;
        int64_t number;
        const char *reason;
    } cases[] = {
        {"sync-disk", RECORD_PREADV, 3, MIB, "(preadv): its result is out of range"},
        {"sync-disk", RECORD_DISK, 2, 0, "no disk has that size and alignment"},
        {"sync-disk", RECORD_WRITE, 2, 9, "no access is that wide"},
        {"ring-disk", RECORD_COMPLETION, 0, 5, "no such job is pending"},
        {"ring-disk", RECORD_COMPLETION, 1, 513, "its result is out of range"},
        {"net", RECORD_POLL, 0, 100000, "its count is too large"},
        {"net", RECORD_EVENT, 0, 9, "does not watch that descriptor"},
        {"vsock", RECORD_REQUEST, 0, 3, "there is no such state"},
        {"console", RECORD_DEVICE, 0, TRACE_NET, "(device): a setting is out of range"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        record(cases[i].sample);
        struct trace_cursor cursor = find(cases[i].type);
        cursor.record.values[cases[i].value] = cases[i].number;
        store_changed("changed", cursor.index, &cursor.record);
        ck_assert_int_eq(shell("'%s' changed", REPLAY), 125);
        assert_contains(output, cases[i].reason);
    }
}

START_TEST(the_list_is_for_people_and_holds_no_control_character)
{
    record("console");
    ck_assert_int_eq(shell("'%s' --list trace", REPLAY), 0);
    assert_contains(output, "console  write cpu=0 STATUS length=4 value=0xf\n");
    assert_contains(output, " (queue 1 available) [2] 0100\n");
    assert_contains(output, "readv fd=2 length=65536 result=EAGAIN\n");
    assert_contains(output, "sent [12] 1b5d303b 61207469 746c6507\n");
    assert_contains(output, "fault [43] \"" FAULT "\"\n");
    ck_assert_ptr_null(strchr(output, '\033'));

    ck_assert_int_eq(shell("'%s' --list --json trace", REPLAY), 0);
    assert_contains(output, "\"record\": \"resize\", \"columns\": 80, \"rows\": 24}\n");
}

START_TEST(a_part_is_saved_as_a_whole_trace_and_nothing_is_overwritten)
{
    record("net");
    uint64_t fault = find(RECORD_FAULT).index;
    store("cut", size_bytes - 9);

    ck_assert_int_eq(shell("'%s' cut", REPLAY), 125);
    assert_contains(output, "cut short in record");
    ck_assert_int_eq(
        shell("'%s' --salvage --device net0 --until %ju --save part cut", REPLAY, (uintmax_t)fault),
        0);
    load("part");
    ck_assert_uint_eq(trace.record_count, fault);
    ck_assert_int_eq(shell("'%s' --json part", REPLAY), 0);
    assert_contains(output, FAULT);

    ck_assert_int_eq(shell("'%s' --save part trace", REPLAY), 125);
    assert_contains(output, "name a new file");
    ck_assert_int_eq(shell("echo precious >notes && '%s' net notes", RECORD_SAMPLE), 1);
    assert_contains(output, "notes exists and is not a trace");
    ck_assert_int_eq(shell("grep precious notes"), 0);
    ck_assert_int_eq(shell("flock trace '%s' net trace", RECORD_SAMPLE), 1);
    assert_contains(output, "another monitor is recording");
    load("trace");
}

START_TEST(what_is_no_trace_is_refused)
{
    static const char *const cases[][2] = {
        {"missing", "No such file"},    {"empty", "it is not a trace"},
        {"fifo", "not a regular file"}, {".", "not a regular file"},
        {"newer", "it has format 2"},   {"--device net7 trace", "has no device \"net7\""},
        {"--until 0 trace", "--until"},
    };

    record("net");
    store("empty", 0);
    data[TRACE_MAGIC_BYTES]++;
    store("newer", size_bytes);
    ck_assert_int_eq(mkfifo("fifo", 0600), 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        ck_assert_int_eq(shell("'%s' %s", REPLAY, cases[i][0]), 125);
        assert_contains(output, cases[i][1]);
    }
}

START_TEST(a_trace_stops_at_its_limit_and_the_device_goes_on)
{
    ck_assert_int_eq(shell("'%s' vsock trace 1500", RECORD_SAMPLE), 0);
    assert_contains(output, "reached its limit");
    load("trace");
    ck_assert_uint_le(size_bytes, 1500);
    ck_assert_int_eq(shell("'%s' trace", REPLAY), 0);
    assert_contains(output, "up to the trace's size limit");
}

START_TEST(the_manual_lists_every_record)
{
    ck_assert_int_eq(shell("tr -d '*`' <'%s'", MANUAL), 0);
    for (enum record_type type = 0; type < RECORD_TYPES; type++) {
        char row[128];
        int length = snprintf(row, sizeof(row), "\n| %d | %s |", type, record_kinds[type].name);

        for (unsigned i = 0; i < record_value_count(type); i++)
            length += snprintf(row + length, sizeof(row) - length, "%s %s", i ? "," : "",
                               record_kinds[type].values[i]);
        snprintf(row + length, sizeof(row) - length, " |");
        assert_contains(output, row);
    }
}

void unit_add_tests(TCase *tests)
{
    const int count = ARRAY_SIZE(samples);

    tcase_add_loop_test(tests, a_trace_replays_to_the_same_outputs_and_the_same_fault, 0, count);
    tcase_add_loop_test(tests, each_changed_output_is_the_first_divergence, 0, count);
    tcase_add_loop_test(tests, a_trace_that_ends_anywhere_replays_as_far_as_it_goes, 0, count);
    tcase_add_test(tests, a_changed_input_shows_in_the_output_that_follows_from_it);
    tcase_add_test(tests, every_cut_and_every_changed_byte_is_refused);
    tcase_add_test(tests, an_answer_that_no_host_gives_is_damage);
    tcase_add_test(tests, the_list_is_for_people_and_holds_no_control_character);
    tcase_add_test(tests, a_part_is_saved_as_a_whole_trace_and_nothing_is_overwritten);
    tcase_add_test(tests, the_manual_lists_every_record);
    tcase_add_test(tests, what_is_no_trace_is_refused);
    tcase_add_test(tests, a_trace_stops_at_its_limit_and_the_device_goes_on);
}
