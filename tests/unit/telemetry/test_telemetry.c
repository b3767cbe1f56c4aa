#include "tests/unit/unit.h"
#include "vmm/config/arena_json.h"
#include "vmm/telemetry/telemetry.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

static struct config config;
static struct error err;
static char received[256 * KIB];
static size_t received_bytes, taken_bytes;

static struct telemetry *open_telemetry(const char *events_path)
{
    config_init(&config);
    config.events_path = events_path;

    struct telemetry *telemetry = telemetry_open(&config, &err);
    ck_assert_msg(telemetry, "%s", err.message);
    return telemetry;
}

/* Returns the reading end of a FIFO that holds one page. */
static int small_fifo(const char *path)
{
    ck_assert_int_eq(mkfifo(path, 0600), 0);
    int fd = open(path, O_RDONLY | O_NONBLOCK);
    ck_assert_int_gt(fcntl(fd, F_SETPIPE_SZ, 1), 0);
    return fd;
}

static void receive(int fd)
{
    ssize_t length = read(fd, received + received_bytes, sizeof(received) - received_bytes);

    received_bytes += length > 0 ? (size_t)length : 0;
}

/* The next line received, which must be whole; NULL if there is none. */
static json_t *next_line(size_t most_bytes)
{
    const char *start = received + taken_bytes, *end = strchr(start, '\n');

    ck_assert_msg(end || !*start, "a torn line: %.80s", start);
    if (!end)
        return NULL;
    size_t length = (size_t)(end - start) + 1;
    ck_assert_uint_le(length, most_bytes);
    taken_bytes += length;

    json_t *line = arena_parse(start, length, &err);
    ck_assert_msg(line, "%s", err.message);
    return line;
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

START_TEST(a_disk_error_names_the_guest_the_file_and_the_cause)
{
    ARENA_SCOPE;
    struct telemetry *telemetry = open_telemetry("events");

    stpcpy(config.id, "box");
    stpcpy(config.drives[1].id, "data");
    stpcpy(config.drives[1].block.path, "a/\"b\"");
    telemetry_disk_error(telemetry, 1, ENOSPC);
    receive(open("events", O_RDONLY));

    json_t *event = next_line(PIPE_BUF);
    json_t *wanted = json_pack("{ss ss ss si ss si ss}", "event", "disk_error", "id", "box",
                               "device", "data", "index", 1, "path", "a/\"b\"", "errno", ENOSPC,
                               "reason", "No space left on device");
    ck_assert_int_eq(json_object_del(event, "utc_timestamp_ms"), 0);
    ck_assert_int_eq(json_object_del(event, "monotonic_ns"), 0);
    ck_assert(json_equal(event, wanted));
    telemetry_close(telemetry);
}

START_TEST(events_say_what_happened)
{
    ARENA_SCOPE;
    const struct jail_layer layers[] = {{"seccomp"}, {"landlock", "too old"}};
    struct telemetry *telemetry = open_telemetry("events");

    stpcpy(config.annotation, "{\"policy\":1}");
    telemetry_start(telemetry, &config, layers, ARRAY_SIZE(layers));
    telemetry_phase(telemetry, "loaded", 12345);
    telemetry_refusal(telemetry, "net0", &(struct egress_refusal){"no rule", "10.0.0.1", 80, 6});
    telemetry_fault(telemetry, "disk0", "\"}\n{\x1b[2J\xff");
    telemetry_exit(telemetry, "panic", 3, NULL, NULL);
    telemetry_close(telemetry);
    receive(open("events", O_RDONLY));

    assert_contains(received, "{\"event\":\"start\",");
    assert_contains(received, "\"annotation\":{\"policy\":1}");
    assert_contains(received,
                    "{\"in_force\":[\"seccomp\"],\"missing\":{\"landlock\":\"too old\"}}");
    json_t *machine =
        json_object_get(json_object_get(next_line(PIPE_BUF), "config"), "machine-config");
    ck_assert_int_eq(number_at(machine, "mem_size_mib"), 128);
    ck_assert_int_eq(number_at(next_line(PIPE_BUF), "monotonic_ns"), 12345);
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "destination"), "10.0.0.1");
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "reason"), "\"}\n{\x1b[2J?");
    ck_assert_int_eq(number_at(next_line(PIPE_BUF), "exit_code"), 3);
    ck_assert_ptr_null(next_line(PIPE_BUF));
    ck_assert_ptr_null(strchr(received, '\x1b'));
}
END_TEST

START_TEST(a_full_pipe_loses_whole_lines_and_counts_them)
{
    ARENA_SCOPE;
    int fd = small_fifo("events"), count = 0;
    struct telemetry *telemetry = open_telemetry("events");

    for (int i = 0; i < 2000; i++)
        telemetry_note(telemetry, "paused");
    receive(fd);
    while (next_line(PIPE_BUF))
        count++;
    telemetry_note(telemetry, "resumed");
    receive(fd);
    ck_assert(count > 0 && count < 2000);
    ck_assert_int_eq(number_at(next_line(PIPE_BUF), "lost_events"), 2000 - count);
}
END_TEST

START_TEST(a_disk_error_waits_for_room)
{
    ARENA_SCOPE;
    int fd = small_fifo("events");
    struct telemetry *telemetry = open_telemetry("events");

    for (int i = 0; i < 2000; i++)
        telemetry_note(telemetry, "paused");
    telemetry_disk_error(telemetry, 0, EIO);
    receive(fd);
    for (json_t *line; (line = next_line(PIPE_BUF));)
        ck_assert_str_eq(text_at(line, "event"), "paused");
    telemetry_note(telemetry, "snapshot");
    telemetry_exit(telemetry, "stopped", 0, NULL, NULL);
    receive(fd);
    ck_assert_int_eq(number_at(next_line(PIPE_BUF), "errno"), EIO);
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "event"), "snapshot");
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "event"), "exit");
}

static json_int_t count_at(const json_t *line, const char *group, const char *name)
{
    json_t *count = json_object_get(json_object_get(line, group), name);

    ck_assert_msg(json_is_integer(count), "no %s.%s", group, name);
    return json_integer_value(count);
}

START_TEST(as_firecracker_metrics_have_its_names_and_count_from_the_last_line)
{
    struct virtio_counters counters = {.bytes_in = 100, .bytes_out = 7};
    struct device_metrics devices[CONFIG_DEVICES_MAX] = {{"vsock", "vsock", &counters}};
    struct named_count exits = {"mmio", 5};
    const struct metrics metrics = {&exits, 1, devices, ARRAY_SIZE(devices)};
    char ids[CONFIG_DEVICES_MAX][8];

    for (unsigned i = 1; i < ARRAY_SIZE(devices); i++) {
        snprintf(ids[i], sizeof(ids[i]), "d%u", i);
        devices[i] = (struct device_metrics){i <= 24 ? "block" : "net", ids[i], &counters};
    }
    config.as_firecracker = true;
    stpcpy(config.metrics.path, "metrics");
    struct telemetry *telemetry = open_telemetry(NULL);
    telemetry_count_request(telemetry, "PUT", "/drives/", false);
    telemetry_count_request(telemetry, "PUT", "/drives/", true);
    telemetry_metrics(telemetry, &metrics);
    counters.bytes_in += 1;
    exits.count += 2;
    telemetry_metrics(telemetry, &metrics);
    receive(open("metrics", O_RDONLY));

    ARENA_SCOPE;
    json_t *line = next_line(sizeof(received));
    ck_assert_int_eq(count_at(line, "block", "read_bytes"), 2400);
    ck_assert_int_eq(count_at(line, "block_d24", "write_bytes"), 7);
    ck_assert_int_eq(count_at(line, "net_d33", "rx_bytes_count"), 100);
    ck_assert_int_eq(count_at(line, "vsock", "tx_bytes_count"), 7);
    ck_assert_int_eq(count_at(line, "put_api_requests", "drive_count"), 1);
    ck_assert_int_eq(count_at(line, "put_api_requests", "drive_fails"), 1);
    ck_assert_int_eq(count_at(line, "balloon", "inflate_count"), 0);
    ck_assert_int_eq(count_at(json_object_get(line, "block"), "read_agg", "sum_us"), 0);

    line = next_line(sizeof(received));
    ck_assert_int_eq(count_at(line, "block", "read_bytes"), 24);
    ck_assert_int_eq(count_at(line, "block", "write_bytes"), 0);
    ck_assert_int_eq(count_at(line, "vcpu", "exit_mmio_write"), 2);
    ck_assert_int_eq(count_at(line, "put_api_requests", "drive_count"), 0);
}

START_TEST(a_long_line_is_finished_before_the_next)
{
    ARENA_SCOPE;
    int fd = small_fifo("events");
    struct telemetry *telemetry = open_telemetry("events");

    snprintf(config.annotation, sizeof(config.annotation), "{\"a\":\"%020000d\"}", 0);
    telemetry_start(telemetry, &config, NULL, 0);
    for (int i = 0; i < 10; i++) {
        telemetry_note(telemetry, "paused");
        receive(fd);
    }
    ck_assert_str_eq(text_at(next_line(sizeof(received)), "event"), "start");
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "event"), "paused");
}
END_TEST

START_TEST(metrics_and_the_exit_fit_a_pipe)
{
    ARENA_SCOPE;
    struct virtio_counters counters = {.bytes_in = INT64_MAX, .throttled = 7};
    struct device_metrics devices[CONFIG_DEVICES_MAX];
    const struct named_count exits = {"mmio", 5};
    char detail[ERROR_MESSAGE_BYTES] = "";
    size_t count = 0;
    json_t *line;

    for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
        devices[i] = (struct device_metrics){"block", "a-drive-with-a-long-name", &counters};
    memset(detail, '\x01', sizeof(detail) - 1);
    stpcpy(config.metrics.path, "metrics");
    stpcpy(config.metrics.properties, "{\"rack\":\"7\"}");
    telemetry_exit(open_telemetry("events"), "crash", 3, detail,
                   &(struct metrics){&exits, 1, devices, ARRAY_SIZE(devices)});

    receive(open("metrics", O_RDONLY));
    do {
        line = next_line(PIPE_BUF);
        json_t *list = json_object_get(line, "devices");
        count += json_array_size(list);
        ck_assert_int_eq(number_at(json_array_get(list, 0), "bytes_in"), INT64_MAX);
        ck_assert_int_eq(number_at(json_array_get(list, 0), "throttled"), 7);
        ck_assert_str_eq(text_at(json_object_get(line, "properties"), "rack"), "7");
    } while (json_object_get(line, "more"));
    ck_assert_uint_eq(count, ARRAY_SIZE(devices));

    receive(open("events", O_RDONLY));
    line = next_line(PIPE_BUF);
    ck_assert_int_eq(text_at(line, "detail")[0], '\x01');
    ck_assert_int_eq(number_at(json_object_get(json_object_get(line, "metrics"), "exits"), "mmio"),
                     5);
}
END_TEST

START_TEST(inherited_pipes_and_sockets_never_block)
{
    ARENA_SCOPE;
    char path[32];
    int fds[2];

    ck_assert_int_eq(_i ? socketpair(AF_UNIX, SOCK_STREAM, 0, fds) : pipe(fds), 0);
    snprintf(path, sizeof(path), "/dev/fd/%d", fds[1]);
    struct telemetry *telemetry = open_telemetry(path);
    for (int i = 0; i < 20000; i++)
        telemetry_note(telemetry, "paused");
    receive(fds[0]);
    ck_assert_str_eq(text_at(next_line(PIPE_BUF), "event"), "paused");
}
END_TEST

START_TEST(lines_wait_in_a_fifo_for_its_reader)
{
    ck_assert_int_eq(mkfifo("log", 0600), 0);
    stpcpy(config.logger.path, "log");
    config.logger.show_level = true;
    open_telemetry(NULL);
    log_info("hello");
    log_line(LOG_DEBUG, "unwanted");
    receive(open("log", O_RDONLY | O_NONBLOCK));
    ck_assert_str_eq(received, "thimble-vmm: info: hello\n");
}
END_TEST

START_TEST(a_bad_path_is_named)
{
    config.events_path = "absent/events";
    ck_assert_ptr_null(telemetry_open(&config, &err));
    assert_contains(err.message, "events: cannot open absent/events: No such file");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, events_say_what_happened);
    tcase_add_test(tests, a_disk_error_names_the_guest_the_file_and_the_cause);
    tcase_add_test(tests, a_full_pipe_loses_whole_lines_and_counts_them);
    tcase_add_test(tests, a_disk_error_waits_for_room);
    tcase_add_test(tests, as_firecracker_metrics_have_its_names_and_count_from_the_last_line);
    tcase_add_test(tests, a_long_line_is_finished_before_the_next);
    tcase_add_test(tests, metrics_and_the_exit_fit_a_pipe);
    tcase_add_loop_test(tests, inherited_pipes_and_sockets_never_block, 0, 2);
    tcase_add_test(tests, lines_wait_in_a_fifo_for_its_reader);
    tcase_add_test(tests, a_bad_path_is_named);
}
